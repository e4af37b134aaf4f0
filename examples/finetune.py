"""Load distilgpt2, check its logits, and teach it to spell names by a minute of LoRA. --quick takes three steps.

It needs `pip install huggingface_hub "tokenizers>=1"`, and downloads 350 MB once.
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim

QUICK = "--quick" in sys.argv
MODEL, WIDTH, CONTEXT, BATCH = "distilbert/distilgpt2", 768, 32, 4
# The five highest logits after "The capital of France is", by token, from the transformers library.
REFERENCE = {262: -57.3821, 1363: -57.7406, 783: -58.2412, 257: -58.2520, 852: -58.5779}
OUR_NAMES = {"attn.c_attn.": "self_attn.in_proj_", "attn.c_proj": "self_attn.out_proj", "transformer.": ""}
OUR_NAMES |= {"mlp.c_fc": "linear1", "mlp.c_proj": "linear2", "ln_1": "norm1", "ln_2": "norm2"}


class GPT2(nn.Module):
    def __init__(self):
        self.wte, self.wpe = nn.Embedding(50257, WIDTH), nn.Embedding(1024, WIDTH)
        options = {"activation": lambda x: nn.gelu(x, "tanh"), "batch_first": True, "norm_first": True}
        self.h = [nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, **options) for _ in range(6)]
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, tokens):
        x = self.wte(tokens) + self.wpe(np.arange(tokens.shape[-1]))
        for block in self.h:
            x = block(x, is_causal=True)
        return self.ln_f(x) @ self.wte.weight.T


class LoRA(nn.Module):
    """A frozen layer plus a learned change of low rank, which starts at zero."""

    def __init__(self, layer, rank=8):
        self.layer = layer
        self.down, self.up = nn.Layer(layer.n_in, rank, bias=False), nn.Layer(rank, layer.n_out, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.layer(x) + self.up(self.down(x))


def pretrained():
    for name, array in tn.training.read_weights(hf_hub_download(MODEL, "model.safetensors")).items():
        if not name.endswith(".attn.bias"):  # the causal mask
            array = array.T if ".c_" in name else array  # GPT-2 stores its dense weights as (n_in, n_out)
            for theirs, ours in OUR_NAMES.items():
                name = name.replace(theirs, ours)
            yield name, array


def encoded(text):
    return np.array(tokenizer.encode(text).ids)


def spellings(names):
    tokens = encoded("".join(f"{name.title()} is spelled {'-'.join(name.upper())}.\n" for name in names))
    return tokens[: len(tokens) // (CONTEXT + 1) * (CONTEXT + 1)].reshape(-1, CONTEXT + 1)


def loss_of(rows):
    return nn.cross_entropy(model(rows[:, :-1]), rows[:, 1:])


@tn.no_grad
def report(when):
    loss = loss_of(held_out).item()
    print(f"{when}: held-out loss {loss:.2f}")
    for name in names[-1:] if QUICK else names[-3:]:
        tokens = encoded(f"{name.title()} is spelled")
        while len(tokens) < 20 and tokens[-1] != encoded(".")[0]:
            tokens = np.append(tokens, model(tokens).data[-1].argmax())
        print("   ", repr(tokenizer.decode(tokens.tolist())))
    return loss


tn.seed(0)
tokenizer, model = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile(), GPT2()
model.load_state_dict(dict(pretrained()))
model.eval().requires_grad_(False)
logits = model(encoded("The capital of France is")).data[-1]
error = max(abs(logits[token] - logit) for token, logit in REFERENCE.items())
print(f"largest difference from the reference logits: {error:.1e}")

random = np.random.default_rng(0)
names = random.permutation(sorted(set(datasets.fetch("names/names.txt").read_text(encoding="utf-8").split())))
training, held_out = spellings(names[:-30]), spellings(names[-30:])
before = report("before")

for block in model.h:
    block.self_attn.out_proj = LoRA(block.self_attn.out_proj)
    block.linear1, block.linear2 = LoRA(block.linear1), LoRA(block.linear2)
opt = optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=2e-3)


@tn.jit
def step(rows):
    opt.zero_grad()
    loss_of(rows).backward()
    opt.step()


steps, start = 0, time.monotonic()
while steps < 3 if QUICK else time.monotonic() < start + 60:
    step(random.choice(training, BATCH))
    steps += 1
after = report(f"after {steps} steps")

"""A small GPT learns to write first names, beside the GRU of names.py. --quick trains briefly on a part."""

import sys
from pathlib import Path

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim

LETTERS, CONTEXT, WIDTH = ".abcdefghijklmnopqrstuvwxyz", 16, 64  # a dot starts and ends each name
names = sorted(set(datasets.fetch("names/names.txt").read_text(encoding="utf-8").split()))
names = np.random.default_rng(0).permutation(names)
count, depth, epochs = (3200, 1, 2) if "--quick" in sys.argv else (len(names) - 3000, 4, 16)


def examples(names):
    """Each letter, and the letter after it. Past the end of a name that is -100, which the loss ignores."""
    codes = np.array([[LETTERS.index(letter) for letter in f".{name:.<{CONTEXT}}"] for name in names])
    return codes[:, :-1], np.where(np.arange(CONTEXT) <= np.char.str_len(names)[:, None], codes[:, 1:], -100)


class GPT(nn.Module):
    def __init__(self):
        self.letters, self.places = nn.Embedding(len(LETTERS), WIDTH), nn.Embedding(CONTEXT, WIDTH)
        options = {"dropout": 0.1, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, **options) for _ in range(depth)]
        self.norm, self.choice = nn.LayerNorm(WIDTH), nn.Layer(WIDTH, len(LETTERS))

    def forward(self, letters):
        x = self.letters(letters) + self.places.weight[: letters.shape[1]]
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.choice(self.norm(x))

    @tn.no_grad
    def write(self, how_many):
        letters = np.zeros((how_many, 1), int)
        while letters.shape[1] <= CONTEXT:
            letters = np.column_stack([letters, nn.random.categorical(self(letters)[:, -1]).data])
        return ["".join(LETTERS[i] for i in row[1:]).partition(".")[0] for row in letters]


def train(model, lr, epochs):
    opt = optim.AdamW(model.parameters(), lr=lr, weight_decay=0.05)
    options = {"validation": examples(names[-3000:]), "schedule": optim.CosineAnnealingLR(opt, epochs)}
    return tn.fit(model, *examples(names[:count]), nn.cross_entropy, opt, epochs=epochs, batch_size=64, **options)


tn.seed(0)
memory = nn.GRU(16, 96, batch_first=True)
gru = nn.Sequential(nn.Embedding(len(LETTERS), 16), memory, lambda pair: pair[0], nn.Layer(96, len(LETTERS)))
gru_loss = train(gru, 0.01, min(epochs, 12))["val_loss"][-1]
model = GPT()
history = train(model, 0.004, epochs)
loss = history["val_loss"][-1]
verdict = "beats" if loss < gru_loss else "does not beat"
print(f"held-out loss for each letter: {loss:.3f}, which {verdict} the GRU's {gru_loss:.3f}")
print("new names:", *(written := model.write(10)))

(ax,) = history.plot().axes
ax.axhline(gru_loss, color="grey", linestyle="--", label="GRU, held out")
ax.legend()
Path("out").mkdir(exist_ok=True)
ax.figure.savefig("out/gpt.png")

"""A recurrent network learns to write first names, a letter at a time. --quick trains briefly on a part."""

import sys
from pathlib import Path

import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim

LETTERS = ".abcdefghijklmnopqrstuvwxyz"  # a dot starts and ends each name
random = np.random.default_rng(0)
names = random.permutation(sorted(set(datasets.fetch("names/names.txt").read_text(encoding="utf-8").split())))
count, epochs = (6400, 2) if "--quick" in sys.argv else (len(names) - 3000, 12)


def examples(names):
    """Each letter, the letter after it, and whether that is still part of the name."""
    codes = np.array([[LETTERS.index(letter) for letter in f".{name:.<16}"] for name in names])
    return codes[:, :-1], codes[:, 1:], np.arange(16) <= np.char.str_len(names)[:, None]


class Writer(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(len(LETTERS), 16)
        self.memory = nn.GRU(16, 96, batch_first=True)
        self.choice = nn.Layer(96, len(LETTERS))

    def forward(self, letters):
        return self.choice(self.memory(self.embedding(letters))[0])

    def write(self):
        name, state = ".", None
        while len(name) == 1 or name[-1] != ".":
            output, state = self.memory(self.embedding([[LETTERS.index(name[-1])]]), state)
            name += random.choice(list(LETTERS), p=nn.softmax(self.choice(output)).data.ravel())
        return name.strip(".")


(X, y, inside), (X_test, y_test, inside_test) = examples(names[:count]), examples(names[-3000:])
pairs = np.ones((len(LETTERS), len(LETTERS)))  # the bigram model: count which letter follows which
np.add.at(pairs, (X[inside], y[inside]), 1)
bigram_loss = -np.log(pairs / pairs.sum(axis=1, keepdims=True))[X_test, y_test][inside_test].mean()

tn.seed(0)
model = Writer()
opt = optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.05)
history = tn.fit(
    model,
    X,
    y,
    nn.cross_entropy,
    opt,
    epochs=epochs,
    batch_size=64,
    sample_weight=inside,
    validation=(X_test, y_test, inside_test),
    schedule=optim.CosineAnnealingLR(opt, epochs),
)
loss = history["val_loss"][-1]
print(f"held-out loss for each letter: {loss:.3f}, against the bigram model's {bigram_loss:.3f}")
with tn.no_grad():
    print("new names:", *[model.write() for _ in range(10)])

(ax,) = history.plot().axes
ax.axhline(bigram_loss, color="grey", linestyle="--", label="bigram model, held out")
ax.legend()
Path("out").mkdir(exist_ok=True)
ax.figure.savefig("out/names.png")

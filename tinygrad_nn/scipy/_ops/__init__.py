"""The ops behind `tinygrad_nn.scipy`. SciPy is their kernel, and each adds only a rule."""

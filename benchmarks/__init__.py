"""Times tinygrad_nn beside its peers: `python -m benchmarks --help`.

`models` and `problems` describe the work once, and `sides/` spells it in each library. `rows` says what is compared
with what, `harness` measures it in `worker` processes, and `report` shows the outcome.
"""

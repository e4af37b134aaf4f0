"""Times tinygrad_nn beside its peers: `python -m benchmarks --help`.

`models`, `networks`, `problems` and `programs` describe the work once, and `sides/` spells it in each library. `rows/`
says what is compared with what, `harness` measures it in `worker` processes, and `results` saves the samples.
`verdicts` holds them against the targets, and `report` and `page` show the outcome.
"""

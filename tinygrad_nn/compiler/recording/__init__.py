"""From a call to its results.

The `recorder` writes each op into a `record`, whose structure is a `script`. For a new script, `expansion` gives the
program that a `runner` compiles if the `budget` allows. A `launch` runs it on one call's arrays.
"""

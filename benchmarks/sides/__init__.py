"""The work in each library's own spelling.

Each public function does the set-up and returns the call to be timed. That call returns numbers, which must agree
between the sides. It may return a generator, which only the check consumes, to keep their reading out of the timing.
"""

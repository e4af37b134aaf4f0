"""Gradients that check and explain themselves: `gradcheck`, `diagnose` and `debug`."""

from tinygrad_nn.checks.debugging import debug
from tinygrad_nn.checks.diagnosis import diagnose, nan_origin
from tinygrad_nn.checks.gradients import gradcheck
from tinygrad_nn.checks.reports import Finding, Findings, GradientError, Kink, Report

__all__ = ["Finding", "Findings", "GradientError", "Kink", "Report", "debug", "diagnose", "gradcheck", "nan_origin"]

"""Benchmarks, their metrics, controls and reports."""

from .report import Report, Row
from .suite import evaluate, evaluate_published_sets

__all__ = ["Report", "Row", "evaluate", "evaluate_published_sets"]

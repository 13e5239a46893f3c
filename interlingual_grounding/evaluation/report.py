"""Scores, their comparison with baselines, and their output formats. Users' pickles refer to this module."""

import glob
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import markdown
from ..files import StrPath, format_json
from ..immutable import Array
from ..pretrained import load
from ..spreadsheets import write_csv
from .metrics import MAIN_METRICS, Measurement
from .statistics import summarize_as_percentages
from .word_sets import list_benchmarks, split_language_prefix

LEGEND = (
    "Scores are times 100, with 95% bootstrap intervals. Coverage is the percentage of items whose words are in the "
    "vocabulary; in the score over all items, other words are composed or get the mean vector. The difference is "
    "paired, against the model named beside it."
)
_CONTROL_VARIANTS = ("text", "whitened")
_INTERVAL_FIELDS = ("score", "low", "high", "covered_score", "covered_low", "covered_high")


def label_sources(sources: Sequence[StrPath]) -> list[str]:
    """Label models for a report. A path outside the working directory is cut to its shortest unique suffix."""
    prefixed_paths = [(prefix, Path(path)) for prefix, path in map(split_language_prefix, sources)]
    labels = [os.fspath(source) for source in sources]
    for index, (prefix, path) in enumerate(prefixed_paths):
        if path.is_absolute() or ".." in path.parts:
            others = [other.parts for _, other in prefixed_paths if other != path]
            length = 1
            while any(path.parts[-length:] == parts[-length:] for parts in others):
                length += 1
            labels[index] = (f"{prefix}=" if prefix else "") + "/".join(path.parts[-length:])
    return labels


def format_model_label(label: str, variant: str) -> str:
    return f"{label} ({variant})" if variant in _CONTROL_VARIANTS else label


@dataclass(frozen=True)
class Row:
    """One score, times 100, with its 95% interval. `missing` gives the reason if a set has no score."""

    model: str
    variant: str  # "grounded", "text", "whitened", or "plain" for a vector file
    task: str
    language: str
    name: str
    metric: str
    score: float | None = None
    low: float | None = None
    high: float | None = None
    covered_score: float | None = None
    covered_low: float | None = None
    covered_high: float | None = None
    coverage: float | None = None
    composed: float | None = None
    items: int | None = None
    vocabulary: int | None = None
    baseline: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    missing: str | None = None
    statistics: tuple[Array | None, Array | None] = field(default=(None, None), repr=False, compare=False)

    @classmethod
    def from_measurement(cls, label: str, variant: str, set_key: tuple[str, str, str], result: Measurement) -> Row:
        row = cls(format_model_label(label, variant), variant, *set_key, result.metric, items=len(result.is_covered))
        coverage, composed = (round(100 * float(mask.mean()), 4) for mask in (result.is_covered, result.is_composed))
        row = replace(row, coverage=coverage, composed=composed, vocabulary=result.candidate_count)
        return row.with_statistics(result.statistic, result.covered_statistic)

    def with_statistics(self, statistic: Array | None, covered_statistic: Array | None) -> Row:
        values = [*summarize_as_percentages(statistic), *summarize_as_percentages(covered_statistic)]
        intervals: dict[str, Any] = dict(zip(_INTERVAL_FIELDS, values, strict=True))
        return replace(self, **intervals, statistics=(statistic, covered_statistic))

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.task, self.language, self.name, self.metric

    def compare_with(self, other: Row) -> Row:
        """Return a copy with the paired difference from `other`, if both rows have a score."""
        if self.statistics[0] is None or other.statistics[0] is None:
            return self
        value, low, high = summarize_as_percentages(self.statistics[0] - other.statistics[0])
        return replace(self, baseline=other.model, difference=value, difference_low=low, difference_high=high)

    def to_dict(self) -> dict[str, Any]:
        return {column.name: getattr(self, column.name) for column in fields(self) if column.compare}

    def to_record(self) -> dict[str, Any]:
        """Return the fields to save with a model. Model labels are omitted, since they may be local paths."""
        return {key: value for key, value in self.to_dict().items() if key not in ("model", "baseline")}


def average_statistics(rows: Sequence[Row], weights: Array | int = 1) -> list[Array | None]:
    """Average the rows' statistics over all items, and those over covered items. A mean is None if a term is."""
    return [
        None if any(term is None for term in terms) else (np.array(terms) * weights).mean(0)
        for terms in zip(*(row.statistics for row in rows), strict=True)
    ]


def compute_mean_row(rows: Sequence[Row]) -> Row:
    """Compute the unweighted mean over sets. It has no score if one of the sets has none."""
    mean = Row(rows[0].model, rows[0].variant, rows[0].task, rows[0].language, "mean", rows[0].metric)
    if missing_names := [row.name for row in rows if row.score is None]:
        return replace(mean, missing=f"needs {', '.join(missing_names)}")
    coverage, composed = np.mean([(row.coverage or 0, row.composed or 0) for row in rows], axis=0).round(4).tolist()
    mean = replace(mean, coverage=coverage, composed=composed, items=sum(row.items or 0 for row in rows))
    return mean.with_statistics(*average_statistics(rows))


def format_set_names(rows: Iterable[Row]) -> dict[tuple[str, ...], str]:
    """Map each row's key to the name of its set, with a marker if `rows` has a mean that excludes the set."""
    keys = [row.key for row in rows]
    means = {(task, language) for task, language, name, _ in keys if name == "mean"}
    included_sets = {(entry.task, entry.language, entry.name) for entry in list_benchmarks() if entry.mean}
    excluded_keys = {key for key in keys if key[:2] in means and key[:3] not in included_sets and key[2] != "mean"}
    return {key: f"{key[2]} (not in mean)" if key in excluded_keys else key[2] for key in keys}


def _select_baseline(row: Row, earlier_rows: Sequence[Row]) -> Row | None:
    """Select the first model as the baseline. That model's baseline is the better of its controls."""
    if row.variant == "text":
        return None
    if row.variant == "whitened":
        return earlier_rows[-1]  # the same model's text vectors
    if model_rows := [other for other in earlier_rows if other.variant not in _CONTROL_VARIANTS]:
        return model_rows[0]
    return max(earlier_rows, key=lambda control: control.score or 0, default=None)


def compare_with_baselines(rows: Iterable[Row]) -> list[Row]:
    """Sort `rows` by task, language and set, and add each row's difference from its baseline."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        group = groups.setdefault(row.key, [])
        baseline = _select_baseline(row, group)
        group.append(row if baseline is None else row.compare_with(baseline))
    tasks, languages = list(MAIN_METRICS), list(dict.fromkeys(key[:2] for key in groups))
    keys = sorted(groups, key=lambda key: (tasks.index(key[0]), languages.index(key[:2])))
    return [row for key in keys for row in groups[key]]


def format_score(row: Row) -> str:
    return markdown.format_interval(row.score, row.low, row.high) or f"missing: {row.missing or 'undefined'}"


@dataclass(frozen=True)
class Report:
    """The result of `evaluate`: one row per set, metric and model or control."""

    rows: list[Row]

    def score(self, task: str, language: str, name: str, metric: str | None = None, model: str | None = None) -> Row:
        """Return the row of one set: by default for its main metric and the last model, not for a control."""
        rows = [row for row in self.rows if row.key[:3] == (task, language, name)]
        rows = [row for row in rows if row.metric == (metric or rows[0].metric)]
        if model is not None:  # a path that was passed to `evaluate` also selects its shortened label
            suffix_matches = [row for row in rows if row.model and Path(model).match(glob.escape(row.model))]
            rows = [row for row in rows if row.model == model] or suffix_matches
        if not rows:
            raise KeyError(f"The report has no row for {task} {language} {name}.")
        return rows[-1]

    def save_to_model(self, directory: StrPath) -> None:
        """Add these scores to the model in `directory` and to its card. They replace scores with the same key."""
        model, new_keys = load(Path(directory)), {row.key for row in self.rows}
        stored_rows = [Row(model="", **record) for record in model.info.get("scores", ())]
        rows = [*self.rows, *(row for row in stored_rows if row.key not in new_keys)]
        model.info["scores"] = [row.to_record() for row in rows]
        model.save_pretrained(directory)

    def format_tables(self) -> dict[str, list[list[str]]]:
        """Format a table for each task, as a header and rows of text. The rows of one set are adjacent."""
        tables: dict[str, list[list[str]]] = {}
        set_names, previous_key = format_set_names(self.rows), None
        for row in self.rows:
            header = ["set", "metric", "model", "all items", "covered", "coverage", "difference", "against"]
            metric = f"{row.metric} of {row.vocabulary:,}" if row.vocabulary else row.metric
            titles = ["", ""] if row.key == previous_key else [f"{row.language} {set_names[row.key]}", metric]
            covered_score = markdown.format_interval(row.covered_score, row.covered_low, row.covered_high)
            coverage = "" if row.coverage is None else f"{row.coverage:.1f}%"
            difference = markdown.format_interval(row.difference, row.difference_low, row.difference_high, "+")
            cells = [*titles, row.model, format_score(row), covered_score, coverage, difference, row.baseline or ""]
            tables.setdefault(row.task, [header]).append(cells)
            previous_key = row.key
        return tables

    def to_markdown(self) -> str:
        tables = self.format_tables()
        sections = [f"### {task}\n\n{markdown.format_table(header, rows)}" for task, (header, *rows) in tables.items()]
        return "\n\n".join([*sections, LEGEND]) + "\n"

    def to_json(self) -> str:
        return format_json([row.to_dict() for row in self.rows])

    def to_csv(self) -> str:
        text = io.StringIO()
        write_csv(text, [list(self.rows[0].to_dict()), *(list(row.to_dict().values()) for row in self.rows)])
        return text.getvalue()

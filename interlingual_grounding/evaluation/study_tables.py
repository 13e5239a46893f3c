"""A study's tables in Markdown and LaTeX. The intervals cover the sampling of both items and seeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import markdown
from ..errors import InputError
from ..progress import escape_control_characters
from .report import Row, average_statistics, format_score, format_set_names
from .statistics import RESAMPLE_COUNT

type Condition = tuple[str, str]  # an arm and a combination of languages
type Scores = dict[Condition, dict[tuple[str, ...], Row]]  # the inner key is `Row.key`

_LEGEND = (
    "Scores are times 100, over all items, and means over the seeds. Intervals are 95% bootstrap intervals that "
    "resample items and seeds; differences are paired. A dagger marks a difference whose interval excludes zero. "
    "The percentage in parentheses is the coverage: the items whose words are in the vocabulary."
)
_CONTROL_LABELS = {"text": "text only", "whitened": "text, whitened"}
_LATEX_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX_ESCAPES = str.maketrans(
    {character: rf"\text{name}{{}}" for character, name in _LATEX_COMMANDS.items()}
    | {character: rf"\{character}" for character in "&%$#_{}"}
    | {"†": r"$\dagger$"}
)


def average_over_seeds(rows: Sequence[Row], label: str) -> Row:
    """Average one set's rows over seeds. Each bootstrap replicate also resamples the seeds."""
    if missing_rows := [row for row in rows if row.score is None]:
        return replace(missing_rows[0], model=label)
    weights = np.random.default_rng(0).multinomial(len(rows), np.ones(len(rows)) / len(rows), 1 + RESAMPLE_COUNT).T
    weights[:, 0] = 1
    mean = replace(rows[0], model=label, baseline=None, difference=None, difference_low=None, difference_high=None)
    return mean.with_statistics(*average_statistics(rows, weights))


def _aggregate_results(results: Mapping[Condition, Sequence[Sequence[Row]]], first_arm: str) -> Scores:
    """Average each condition over its seeds. Controls come first, and those of a later arm include its name."""
    scores: Scores = {(label, ""): {} for label in _CONTROL_LABELS.values()}
    for (arm, combination), runs in results.items():
        for row in runs[0]:
            if row.variant in _CONTROL_LABELS:
                control = _CONTROL_LABELS[row.variant], "" if arm == first_arm else f"({arm})"
                scores.setdefault(control, {}).setdefault(row.key, average_over_seeds([row], " ".join(control).strip()))
            else:
                rows = [other for run in runs for other in run if (other.key, other.variant) == (row.key, row.variant)]
                scores.setdefault((arm, combination), {})[row.key] = average_over_seeds(rows, f"{arm} {combination}")
    return scores


def _format_score_cell(row: Row | None) -> str:
    return "" if row is None else format_score(row) + ("" if row.coverage is None else f" ({row.coverage:.1f}%)")


def _format_difference(row: Row | None, baseline: Row | None) -> str:
    if row is None or baseline is None or row is baseline:
        return ""
    row = row.compare_with(baseline)
    if row.difference_low is None or row.difference_high is None:
        return ""
    excludes_zero = row.difference_low > 0 or row.difference_high < 0
    interval = markdown.format_interval(row.difference, row.difference_low, row.difference_high, "+", decimals=2)
    return interval + " †" * excludes_zero


def _build_table(scores: Scores, set_names: Mapping[tuple[str, ...], str], first_arm: str) -> list[list[str]]:
    """Build a header and a row per condition: its scores, and the differences of the mean, or else the first set."""
    main_key = max(set_names, key=lambda key: key[2] == "mean")
    _, language, main_name, _ = main_key
    main_rows = {condition: rows.get(main_key) for condition, rows in scores.items()}
    baseline_names = ["text only", "shuffled images", f"{language} alone", first_arm]
    table = [["", *set_names.values(), *(f"{main_name} against {name}" for name in baseline_names)]]
    for (arm, combination), rows in scores.items():
        if rows.keys() & set_names:
            baselines = [
                main_rows.get((_CONTROL_LABELS["text"], f"({arm})")) or main_rows[_CONTROL_LABELS["text"], ""],
                main_rows.get((f"{arm}-shuffled", combination)),
                main_rows.get((arm, language)),
                main_rows.get((first_arm, combination)),
            ]
            differences = [_format_difference(main_rows[arm, combination], baseline) for baseline in baselines]
            cells = [_format_score_cell(rows.get(key)) for key in set_names]
            table.append([f"{arm} {combination}", *cells, *differences])
    filled_columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return list(map(list, zip(*filled_columns, strict=True)))


def _escape_latex(text: str) -> str:
    text = escape_control_characters(" ".join(text.split())).translate(_LATEX_ESCAPES)
    text = re.sub(r"(?<![^\s\[])-(?=\d)", "$-$", text)  # a minus sign
    return re.sub(r"^(?=[\[*])", "{}", text)  # the preceding \\ or \midrule would parse these as its argument


def _format_latex_table(title: str, table: list[list[str]]) -> str:
    header, *body = (" & ".join(map(_escape_latex, cells)) + r" \\" for cells in table)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_escape_latex(title)}}}"]
    lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]  # shrinks only a wide table
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}"])


def format_study_tables(
    results: Mapping[Condition, Sequence[Sequence[Row]]], format: str = "markdown"
) -> tuple[str, list[Row]]:
    """Format `{(arm, combination): the rows of each seed}` as "markdown" or "latex". Also return the averaged rows."""
    if format not in ("markdown", "latex"):
        raise InputError(f"`format` must be 'markdown' or 'latex'. Received: {format!r}.")
    first_arm = next(iter(results))[0]
    scores = _aggregate_results(results, first_arm)
    rows = [row for condition_rows in scores.values() for row in condition_rows.values()]
    set_names_by_title: dict[str, dict[tuple[str, ...], str]] = {}
    for key, name in format_set_names(rows).items():
        task, language, _, metric = key
        set_names_by_title.setdefault(f"{task}, {language}: {metric}", {})[key] = name
    tables = {title: _build_table(scores, set_names, first_arm) for title, set_names in set_names_by_title.items()}
    if format == "latex":
        sections = [r"% Requires \usepackage{booktabs,graphicx}", _escape_latex(_LEGEND)]
        sections += [_format_latex_table(title, table) for title, table in tables.items()]
    else:
        sections = [_LEGEND]
        sections += [f"## {title}\n\n{markdown.format_table(table[0], table[1:])}" for title, table in tables.items()]
    return "\n\n".join(sections) + "\n", rows

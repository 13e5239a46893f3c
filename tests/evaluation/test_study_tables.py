"""A study's tables in Markdown and LaTeX."""

import numpy as np
import pytest

from interlingual_grounding import InputError
from interlingual_grounding.evaluation import Row
from interlingual_grounding.evaluation.study_tables import format_study_tables


def create_results(arm="paper"):
    """Create one seed's rows with a text control. The mean includes men and excludes vispa."""
    rows = []
    for name, score in (("men", 0.5), ("vispa", 0.2), ("mean", 0.5)):
        for variant, offset in (("text", 0.1), ("grounded", 0)):
            row = Row("run", variant, "similarity", "en", name, "spearman", coverage=98.0)
            rows.append(row.with_statistics(np.full(1001, score + offset), None))
    return {(arm, "en"): [rows]}


def test_header_marks_column_that_mean_excludes():
    text, _ = format_study_tables(create_results())
    assert "|  | men | vispa (not in mean) | mean | mean against text only |" in text


def test_cell_contains_coverage():
    assert "| paper en | 50.0 [50.0, 50.0] (98.0%) |" in format_study_tables(create_results())[0]


def test_formats_return_same_rows():
    assert format_study_tables(create_results(), format="latex")[1] == format_study_tables(create_results())[1]


def test_latex_table_uses_booktabs():
    lines = format_study_tables(create_results(), format="latex")[0].splitlines()
    opening, _, header, rule, _, row, closing = lines[lines.index(r"\toprule") - 1 : lines.index(r"\bottomrule") + 1]
    assert (opening, rule, closing) == (r"\begin{tabular}{lrrrr}", r"\midrule", r"\bottomrule")
    assert header == r" & men & vispa (not in mean) & mean & mean against text only \\"
    assert row.endswith(r"50.0 [50.0, 50.0] (98.0\%) & $-$10.00 [$-$10.00, $-$10.00] $\dagger$ \\")


@pytest.mark.parametrize(
    ("arm", "expected"),
    [
        ("a_b&c#50%$", r"a\_b\&c\#50\%\$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("~^<>|", r"\textasciitilde{}\textasciicircum{}\textless{}\textgreater{}\textbar{}"),
        ("[a]\n\nb-1", "{}[a] b-1"),
    ],
)
def test_latex_escapes_arm_name(arm, expected):
    assert f"\n{expected} en & " in format_study_tables(create_results(arm), format="latex")[0]


def test_unknown_format_is_rejected():
    with pytest.raises(InputError, match=r"`format`.*'html'"):
        format_study_tables(create_results(), format="html")

"""Users' text is escaped and preserved in CSV, workbooks, SVG and Markdown."""

import csv
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.generators import create_random_table

import interlingual_grounding as ig
from interlingual_grounding import markdown
from interlingual_grounding.evaluation.plots import plot_curves, plot_words
from interlingual_grounding.progress import escape_control_characters
from interlingual_grounding.spreadsheets import read_table, write_table

FRAGMENTS = [*"=+-@'\"\t\r\n,; #*_`[]()<>&|\\!1.A\x0b\x1fä😍", "_x0041_", "x000D", "&amp;", "--"]
CELLS = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@given(cell=CELLS)
@example(cell="_x0041_")
@example(cell="a\r\x0bb")
@example(cell="\t\r")
def test_round_trip_preserves_cell(suffix, cell):
    with tempfile.TemporaryDirectory() as directory:
        if suffix == ".tsv" and "\t" in cell and set(cell) & set("\r\n"):
            with pytest.raises(ig.InputError, match="both a tab and a line break"):
                write_table(Path(directory, "table.tsv"), [["a", cell]])
            return
        write_table(Path(directory, f"table{suffix}"), [["id", "word"], ["a", cell], ["b", "dog"]])
        table = read_table(Path(directory, f"table{suffix}"), lambda names: "word" in names)
    assert table.get_column_texts(1) == [cell.strip(), "dog"]


@pytest.mark.parametrize(
    ("cell", "expected"), [*((cell, f"'{cell}") for cell in ("+A1", "-A1", "-ung", "\t=A1")), ("-1,5",) * 2]
)
def test_csv_escapes_formula(tmp_path, cell, expected):
    write_table(tmp_path / "table.csv", [[cell]])
    assert next(csv.reader((tmp_path / "table.csv").read_text().splitlines())) == [expected]


@pytest.mark.parametrize("row", [["a\uffff"], ["a\udc80"], ["a" * 40_000], ["a"] * 20_000])
def test_workbook_rejects_unstorable_row(tmp_path, row):
    with pytest.raises(ig.InputError, match=r"Use \.csv"):
        write_table(tmp_path / "table.xlsx", [row])
    assert not list(tmp_path.iterdir())


@given(CELLS.filter(str.strip))
@example("1. a")
@example("# a")
@example("- - -")
def test_markdown_renders_text_literally(text):
    parser = MarkdownIt().enable("table")
    expected = escape_control_characters(" ".join(text.split()))
    for source in (f"- {markdown.escape_markdown(text)}", markdown.format_table([text], [])):
        [inline] = [token for token in parser.parse(source) if token.type == "inline"]
        assert [(child.type, child.content) for child in inline.children] == [("text", expected)]


@pytest.mark.filterwarnings("error:Glyph")
def test_svg_with_control_characters_parses(tmp_path):
    words = ["a\x0bb", "c\uffff", "--><x>"]
    model = ig.GroundedVectors({"en": create_random_table(words)}, np.eye(8))
    plot_words(model, {"en": words}, tmp_path / "words.svg")
    assert ElementTree.parse(tmp_path / "words.svg").getroot().tag.endswith("svg")


def test_legend_keeps_label_with_leading_underscore(trained_directory, tmp_path):
    plot_curves({"_run\x0b": ig.load(trained_directory)}, tmp_path / "curves.svg")
    assert r"_run\x0b, validation" in (tmp_path / "curves.svg").read_text()

"""Run the code in the README, the docs and the examples. Blocks under `<!-- slow -->` are only parsed."""

import re
import runpy
import shlex
import sys

import openpyxl
import pytest
from support.environment import PROJECT_DIRECTORY, run_python
from support.generators import create_caption_table, write_image_directory

from interlingual_grounding.cli import build_parser, main

PAGES = [PROJECT_DIRECTORY / "README.md", *sorted((PROJECT_DIRECTORY / "docs").glob("*.md"))]
COMMANDS_PAGE = PROJECT_DIRECTORY / "docs" / "commands.md"
CODE_BLOCK_PATTERN = re.compile(r"(<!-- slow -->\n)?```(sh|python|toml)\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    """One directory for all pages, so that a run which two pages show is trained once."""
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def working_directory(mock_hub, runs_directory, tmp_path, monkeypatch):
    """A current directory with the input files that the docs refer to."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").symlink_to(runs_directory, target_is_directory=True)
    write_image_directory(tmp_path / "my_photos")
    create_caption_table("en").export("glove.txt", "glove")
    workbook = openpyxl.Workbook()
    for row in (["item", "word"], [1, "Hund"], [2, "Hundekorb"]):
        workbook.active.append(row)
    workbook.save("stimuli.xlsx")
    norms = (f"{word},{1 + len(word) % 5}" for word in create_caption_table("en").words)
    (tmp_path / "norms.csv").write_text("\n".join(["word,concreteness", *norms]))
    (tmp_path / "pairs.csv").write_text("prime,target\nHund,cat\n")
    rated_pairs = "Hund,Katze,7\nHund,Auto,1\nAuto,Bus,8\n"
    (tmp_path / "ratings.csv").write_text("word1,word2,score\n" + rated_pairs)
    (tmp_path / "ratings.tsv").write_text(rated_pairs.replace(",", "\t"))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(working_directory, page):
    namespace = {}
    for is_slow, language, source_code in CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            compiled_code = compile(source_code, page.name, "exec")
            exec("" if is_slow else compiled_code, namespace)
        for line in re.split("\n|&&", source_code.replace("\\\n", " ")) if language == "sh" else ():
            if "interlingual-grounding " in line:
                arguments = shlex.split(line.partition("interlingual-grounding ")[2], comments=True)
                assert build_parser().parse_args(arguments) if is_slow else main(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_commands_page_is_up_to_date():
    expected = runpy.run_path(PROJECT_DIRECTORY / "docs" / "make_commands.py")["format_page"]()
    assert COMMANDS_PAGE.read_text(encoding="utf-8") == expected, "Run python docs/make_commands.py"


def test_every_option_has_a_help_text():
    assert re.findall(r"`.*` \| (?:required|(?:None )?\(default: .*)? \|", COMMANDS_PAGE.read_text("utf-8")) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("query", [], r"\('Hunde?', 'Korb'\) \(2, 608\)"),
        ("other_libraries", [], r"\['Ein', 'Hund', 'läuft'.*\n.*: (0\.9[5-9]|1\.00)"),
        ("train_from_hub", [], r"validation loss by [1-9]\d%"),
        ("fine_tune_and_push", ["my_photos", "me/example"], r"(?s)caption to image r@1.*\('en', 'de', 'ar'\)"),
        ("extend_ratings", [], r"(?s)Banane: [345].*Möglichkeit: [12].*سيارة: [345].*حرية: [12]"),
        ("cross_lingual_classifier", [], r"(.*: (\w+) \(expected \2\)\n){3}"),
    ],
)
def test_example_prints_expected_output(working_directory, monkeypatch, capsys, name, arguments, expected):
    if name == "other_libraries":
        pytest.importorskip("gensim")
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(PROJECT_DIRECTORY / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out)


@pytest.mark.slow
def test_exported_classifier_needs_only_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["export_classifier", str(tmp_path)])
    runpy.run_path(str(PROJECT_DIRECTORY / "examples" / "export_classifier.py"), run_name="__main__")
    block_imports = "import sys; sys.modules.update(interlingual_grounding=None, tensorflow_text=None)\n"
    script = block_imports + (PROJECT_DIRECTORY / "examples" / "serve_classifier.py").read_text(encoding="utf-8")
    assert re.fullmatch(r"(.*: (\w+) \(expected \2\)\n){6}", run_python("-c", script, tmp_path, PYTHONUTF8="1").stdout)


@pytest.mark.slow
def test_new_process_writes_only_log_messages_to_standard_error(tmp_path):
    command = ["-m", "interlingual_grounding", "train", "--dataset", "demo", "--output", tmp_path, "--epochs"]
    lines = run_python(*command, 1).stderr.splitlines()
    assert [line for line in lines if not re.match("(en|de|ar): |Training |Epoch|Saved", line)] == []
    failed_process = run_python(*command, 2, check=False)  # another run in the same directory: no traceback either
    assert (failed_process.returncode, failed_process.stderr.splitlines()[-1][:7]) == (1, "Error: ")

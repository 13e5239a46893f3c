"""What all commands share: help, examples, defaults, suggestions, flags in messages, `--quiet` and the encoding."""

import inspect
import shlex

import pytest
from support.environment import run_python
from support.pet_model import create_pet_model

import interlingual_grounding as ig
from interlingual_grounding.cli import COMMANDS, build_parser, main, replace_parameters
from interlingual_grounding.cli.parsing import read_default
from interlingual_grounding.data import DEFAULT_DATASET
from interlingual_grounding.evaluation.plots import plot_words
from interlingual_grounding.progress import logger
from interlingual_grounding.vectors.writing import FORMATS, SPELLINGS


def parse_example(command):
    return vars(build_parser([command]).parse_args([command, *shlex.split(COMMANDS[command].example)]))


def get_parser(command):
    return parse_example(command)["parser"]


@pytest.fixture
def model_directory(tmp_path):
    create_pet_model().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_ends_with_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    program, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert program == "interlingual-grounding"
    assert build_parser().parse_args(arguments).run is COMMANDS[command].run


def test_help_and_queries_import_no_heavy_library(model_directory):
    script = """if True:
        import sys
        from interlingual_grounding.cli import build_parser, main
        build_parser()
        assert main(["neighbors", "Hund", "--language", "de", "--model", sys.argv[1]]) == 0
        assert main(["translate", "Hund", "--source", "de", "--target", "en", "--model", sys.argv[1]]) == 0
        print(sorted({"keras", "datasets", "pyarrow", "scipy", "matplotlib"} & set(sys.modules)))
    """
    assert run_python("-c", script, model_directory).stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize(
    ("command", "function", "parameters"),
    [
        ("neighbors", ig.WordVectors.most_similar, ["topn"]),
        ("translate", ig.GroundedVectors.translate, ["topn", "forms"]),
        ("search", ig.GroundedVectors.search, ["topn"]),
        ("embed", ig.score_words, ["space"]),
        ("similarity", ig.score_pairs, ["space"]),
        ("extend-ratings", ig.extend_ratings, ["space"]),
        ("evaluate", ig.evaluate, ["encoding"]),
        ("train", ig.train, ["dataset", "seed", "precision"]),
        ("distill", ig.distill_vectors, ["size"]),
        ("distill", ig.add_language, ["size"]),
        ("prepare", ig.prepare, ["image_encoder", "encoding"]),
    ],
)
def test_defaults_equal_those_of_the_library(command, function, parameters):
    parser, signature = get_parser(command), inspect.signature(function)
    for parameter in parameters:
        assert parser.get_default(parameter) == signature.parameters[parameter].default


def test_read_default_agrees_with_the_imported_values():
    assert read_default("trainer", "train", "dataset") == read_default("data", "DEFAULT_DATASET") == DEFAULT_DATASET
    assert (
        read_default("evaluation", "plot_words", "spaces") == inspect.signature(plot_words).parameters["spaces"].default
    )
    for field in ("name", "batch_size", "patience", "add_words"):
        assert read_default("trainer", "Recipe", field) == getattr(ig.Recipe(), field)


def test_export_choices_equal_those_of_the_library():
    actions = get_parser("export")._option_string_actions
    assert set(actions["--format"].choices) == {*FORMATS, "model2vec"}
    assert set(actions["--spellings"].choices) == set(SPELLINGS)


def test_recipe_defaults_are_shown_but_not_passed():
    help_text = " ".join(get_parser("train").format_help().split())
    assert f"per step (default: {ig.Recipe().batch_size})" in help_text
    assert not {"recipe", *vars(ig.Recipe())} & set(parse_example("train"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("neighbours Hund", "neighbors"),
        ("neighbors Hund --space visaul", "visual"),
        ("neighbors Hund --langauge de", "--language"),
        ("neighbors Hund --top=3", "--topn"),
        ("export de --ouptut de.bin", "--output"),
        ("export de --output de.txt --format golve", "glove"),
    ],
)
def test_typo_gets_a_suggestion(arguments, expected, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert f"maybe you meant {expected!r}?" in capsys.readouterr().err


def test_word_after_double_dash_is_not_a_mistyped_flag():
    assert build_parser().parse_args(["neighbors", "--", "--langauge"]).word == "--langauge"


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        (
            "train",
            "Choose another `output`, or pass `overwrite=True`.",
            "Choose another --output, or pass --overwrite.",
        ),
        ("train", "`base` (`add_words=False`); `add_words=True`", "--from (--no-add-words); --add-words"),
        ("train", '`caption_columns`, `encoding="windows-1252"`', "--caption-columns, --encoding windows-1252"),
        ("train", '`languages=["en", "de"]`', "--languages en de"),
        ("train", '`caption_columns={"de": "NAME"}`', "--caption-columns de=NAME"),
        ("train", '`vectors={"fr": FILE}`', "--vectors fr=FILE"),
        ("train", "`learning_rate`, `max_images=2000`", "--learning-rate, --max-images 2000"),
        ("train", "`grounded_width`", "--set grounded_width=..."),
        ("train", '`decay=False`, `objective="mse"`', "--set decay=false, --set objective=mse"),
        ("push", "`private=False`", "--public"),
        ("prepare", "`revision`", "--dataset-revision"),
        ("export", '`space="visual"` or `space="full"`', "--space visual or --full"),
    ],
)
def test_parameters_are_replaced_with_flags(command, message, expected):
    assert replace_parameters(message, get_parser(command)) == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "Pass `callbacks` or `optimizer=None`, or call `ig.train`."),
        ("push", "`private` and `private=True` are the opposite of the flag"),
        ("neighbors", "`labels`, `temperature` and the positional `word`"),
        ("train", "The output '`output`' is in runs/`base` or `base`.csv"),
    ],
)
def test_other_text_is_not_replaced(command, message):
    assert replace_parameters(message, get_parser(command)) == message


def test_text_from_the_arguments_is_not_replaced(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "`output` is neither" in run_cli("label", "`output`", "--labels", "dog", "cat", fails=True)


def test_errors_and_log_messages_name_flags_only_during_a_command(run_cli, monkeypatch, capsys):
    def reject_model(*_, **__):
        logger.warning("100% of `model`")
        raise ig.InputError("Pass `revision`.")

    monkeypatch.setattr("interlingual_grounding.cli.parsing.load", reject_model)
    run_cli("neighbors", "Hund", fails=True)
    assert run_cli.err == "100% of --model\nError: Pass --revision.\n"
    logger.warning("`model`")
    assert capsys.readouterr().err == "`model`\n"


def test_error_about_the_norms_sheet_names_its_flag(run_cli, model_directory, monkeypatch):
    def reject_workbook(*_):
        raise ig.InputError("Pass `sheet`.")

    monkeypatch.setattr("interlingual_grounding.spreadsheets.read_norms", reject_workbook)
    arguments = ("norms.xlsx", "words.txt", "--source", "en", "--model", model_directory)
    assert run_cli("extend-ratings", *arguments, fails=True) == "Error: Pass --norms-sheet."


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_quiet(command):
    assert replace_parameters("`verbose=0`", get_parser(command)) == "--quiet"


def test_quiet_hides_information(run_cli, model_directory, tmp_path):
    arguments = ("export", model_directory, "--language", "de", "--output", tmp_path / "de.npz")
    run_cli(*arguments, "--quiet")
    assert run_cli.err == ""
    run_cli(*arguments)
    assert "Wrote" in run_cli.err


def test_quiet_keeps_results_warnings_and_errors(run_cli, model_directory):
    arguments = ("neighbors", "Katez", "--model", model_directory, "--language", "de", "--quiet")
    assert run_cli(*arguments, fails=True).startswith("Error: ")
    assert run_cli(*arguments, "--correct")
    assert "Corrected to: Katze" in run_cli.err


def test_standard_error_is_utf8_under_another_code_page(model_directory):
    arguments = ("neighbors", "ظظظظظ", "--model", model_directory, "--language", "ar")
    process = run_python("-m", "interlingual_grounding", *arguments, check=False, PYTHONIOENCODING="cp1252")
    assert "ظظظظظ" in process.stderr

"""The commands `evaluate` and `plot`, and tables of scores in the terminal."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import lock_directory
from ..pretrained import load
from ..pretrained.grounded_vectors import SPACES
from ..pretrained.loading import DEFAULT_MODEL, find_preset
from ..progress import escape_control_characters
from .parsing import (
    AddArgument,
    Command,
    StoreMapping,
    add_dataset_options,
    is_word_list,
    parse_positive_integer,
    read_default,
)

_WORD_TASKS = ("similarity", "odd-one-out", "categorization", "translation")  # the tasks that need no images
_FILE_FORMATS = ("json", "csv", "markdown")  # `Report` has a method `to_{format}` for these


def print_table(rows: Sequence[Sequence[str]], title: str) -> None:
    """Print `rows`, the first of which is the header, in aligned columns. Empty columns are omitted."""
    columns = [list(map(escape_control_characters, column)) for column in zip(*rows, strict=True) if any(column[1:])]
    padded_columns = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    print(title, *("  ".join(row).rstrip() for row in zip(*padded_columns, strict=True)), sep="\n", end="\n\n")


def run_evaluate(models: list[str], format: str, save: bool = False, **options: Any) -> None:
    """Score models or vector files on benchmarks, with coverage, confidence intervals and controls."""
    from ..evaluation import evaluate
    from ..evaluation.report import LEGEND

    if save and (len(models) > 1 or find_preset(models[0]) or not Path(models[0]).is_dir()):
        raise InputError("--save takes one model, in a directory.")
    # While a run is training, the scores of one epoch could be saved with the weights of the next.
    with lock_directory(Path(models[0]), "training") if save else nullcontext():
        report = evaluate(models, **options)
        if save:
            report.save_to_model(models[0])
    if format in _FILE_FORMATS:
        print(getattr(report, f"to_{format}")(), end="")
    else:
        for task, rows in report.format_tables().items():
            print_table(rows, task.capitalize())
        print(LEGEND)


def _list_words(text: str) -> list[str]:
    """Split `text` at commas, or read the word list that it names."""
    from ..word_files import read_word_list

    if is_word_list(text):
        return read_word_list(text)
    return [word.strip() for word in text.replace("،", ",").split(",") if word.strip()]


def run_plot(
    plot_type: str, output: str, models: Sequence[str] = (), words: Mapping[str, str] | None = None, **options: Any
) -> None:
    """Plot words in the text, visual or grounded space, training curves, or scores with confidence intervals."""
    from ..evaluation import evaluate, plots
    from ..evaluation.report import label_sources

    if plot_type != "words" and (words or "spaces" in options):
        raise InputError("--words and --space apply only to `plot words`.")
    models = models or [DEFAULT_MODEL]
    if plot_type == "words":
        if not words or len(models) > 1:
            raise InputError("`plot words` takes one model, and --words such as en=dog,cat de=Hund,Katze.")
        words_by_language = {language: _list_words(text) for language, text in words.items()}
        space_option = {"spaces": options["spaces"]} if "spaces" in options else {}
        plots.plot_words(load(models[0]), words_by_language, output, **space_option)
    elif plot_type == "curves":
        plots.plot_curves(dict(zip(label_sources(models), map(load, models), strict=True)), output)
    else:
        plots.plot_scores(evaluate(models, **options), output)


def _add_benchmark_options(add: AddArgument, tasks: Sequence[str]) -> None:
    add("--language", help="the language of vector files and of custom sets (default: detected from their words)")
    add("--tasks", nargs="+", choices=tasks, help="the published sets to run (default: all, or none with custom sets)")
    add("--no-controls", dest="controls", action="store_false", help="omit the text-only controls")


def add_evaluate_arguments(add: AddArgument) -> None:
    add("models", nargs="+", metavar="MODEL", help="presets, Hub ids, directories or vector files")
    add("--format", choices=["table", *_FILE_FORMATS], default="table", help="the report's format")
    for name in _FILE_FORMATS:
        add(f"--{name}", dest="format", action="store_const", const=name, help=f"short for --format {name}")
    _add_benchmark_options(add, (*_WORD_TASKS, "naming", "retrieval"))
    add_paths = partial(add, nargs="+", action="extend")
    add_paths("--pairs", metavar="FILE", help="custom rated word pairs; de=FILE names their language")
    add_paths("--categories", metavar="FILE", help="custom words with categories")
    add_paths("--dictionaries", metavar="de-en=FILE", help="custom translations")
    add_paths("--photos", metavar="DIRECTORY", help="custom labelled images, for the naming task")
    add("--dataset", help="also measure retrieval on this dataset's validation images")
    add_dataset_options(add)
    add("--no-compose", dest="compose", action="store_false", help="give every unknown word the mean vector")
    add("--limit", type=parse_positive_integer, help="read only this many words of a vector file")
    add("--revision", help="the models' branch, tag or commit on the Hub")
    add("--save", action="store_true", help="store the scores with the model, for its card")


def add_plot_arguments(add: AddArgument) -> None:
    spaces = " ".join(read_default("evaluation", "plot_words", "spaces"))
    add("plot_type", choices=["words", "curves", "scores"], help="what to plot")
    add("models", nargs="*", metavar="MODEL", help=f"presets, Hub ids or directories (default: {DEFAULT_MODEL})")
    add("--output", required=True, help="a .png, .svg or .pdf file")
    words_help = "the words to plot, or LANGUAGE=FILE"
    add("--words", nargs="+", action=StoreMapping, metavar="LANGUAGE=WORD,WORD", help=words_help)
    spaces_help = f"the words' spaces, side by side (default: {spaces})"
    add("--space", dest="spaces", nargs="+", choices=SPACES, help=spaces_help)
    _add_benchmark_options(add, _WORD_TASKS)


COMMANDS = {
    "evaluate": Command(run_evaluate, add_evaluate_arguments, "en-de-ar runs/mine --tasks similarity --markdown"),
    "plot": Command(run_plot, add_plot_arguments, "words --words en=dog,apple de=Hund,Apfel --output words.png"),
}

"""The parser of one command, the library's default values, and the options that several commands share."""

import argparse
import ast
import difflib
import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..images import ENCODER_CHOICES
from ..pretrained import GroundedVectors, load
from ..pretrained.grounded_vectors import SPACES
from ..pretrained.loading import DEFAULT_MODEL, is_model_source
from ..progress import escape_control_characters
from ..tokenization import split_languages
from ..vectors import read_vectors

PROGRAM_NAME = "interlingual-grounding"
DEFAULT_SPACE = SPACES[0]
type AddArgument = Callable[..., Any]  # a parser's `add_argument`


class Command(NamedTuple):
    run: Callable[
        ..., None
    ]  # gets the options by keyword, except omitted ones without a default; its docstring is help
    add_arguments: Callable[[AddArgument], None]
    example: str  # the arguments after the command's name


class CommandParser(argparse.ArgumentParser):
    """Parses the arguments of one command, and suggests a flag or a choice for a mistyped one."""

    def define_command(self, command: Command) -> None:
        self.description, self.epilog = command.run.__doc__, f"example:\n  {self.prog} {command.example}"
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        self.argument_default, self.allow_abbrev, self.suggest_on_error = argparse.SUPPRESS, False, True
        command.add_arguments(self.add_argument)
        self.add_argument("--quiet", dest="verbose", action="store_false", help="log only warnings and errors")
        for action in self._actions:
            if action.nargs != 0 and action.default not in (argparse.SUPPRESS, None):
                action.help = f"{action.help} (default: {action.default})"
        self.set_defaults(parser=self, run=command.run, verbose=True)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Checked first, because argparse would report a mistyped required flag only as missing.
        for argument in takewhile(lambda argument: argument != "--", args or ()):
            flag, valid_flags = argument.partition("=")[0], self._option_string_actions
            is_unknown_flag = flag.startswith("--") and " " not in argument and flag not in valid_flags
            if is_unknown_flag and (matches := difflib.get_close_matches(flag, valid_flags, n=1, cutoff=0.7)):
                self.error(f"unrecognized flag {flag!r}, maybe you meant {matches[0]!r}?")
        return super().parse_known_args(args, namespace)


class StoreMapping(argparse.Action):
    """Stores `--option a=1 b=2`, also when the option is repeated, as a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        mapping = dict(getattr(namespace, self.dest, {}))
        for assignment in values:
            key, _, value = assignment.partition("=")
            if not value or key in mapping:
                parser.error(f"{option_string} takes {self.metavar} with unique keys. Received: {assignment!r}")
            mapping[key] = value
        setattr(namespace, self.dest, mapping)


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, received {text!r}")
    return int(text)


def get_default(function: Callable[..., Any], parameter: str) -> Any:
    return inspect.signature(function).parameters[parameter].default


@cache
def _parse_definition(subpackage: str, name: str) -> ast.stmt:
    """Parse only the top-level statement that defines `name`. It ends where the next one starts."""
    pattern = re.compile(rf"\n(?:def {name}\(|class {name}\b|{name}(?::.*)? = ).*(?:\n(?![\w@]).*)*")
    sources = (path.read_text(encoding="utf-8") for path in Path(__file__).parents[1].glob(f"{subpackage}/*.py"))
    return ast.parse(next(filter(None, map(pattern.search, sources)))[0]).body[0]


def read_default(subpackage: str, name: str, parameter: str = "") -> Any:
    """Read the constant `name`, or the default of `parameter` in the function or dataclass `name`, from its source.

    Importing `subpackage` would load pyarrow, SciPy or Matplotlib, and make `--help` up to three times as slow.
    """
    value: Any
    match _parse_definition(subpackage, name):
        case ast.FunctionDef(args=signature):
            parameters, defaults = signature.args + signature.kwonlyargs, signature.defaults + signature.kw_defaults
            value = dict(zip([node.arg for node in parameters[::-1]], defaults[::-1], strict=False))[parameter]
        case ast.ClassDef(body=body):
            value = {ast.unparse(node.target): node.value for node in body if isinstance(node, ast.AnnAssign)}[
                parameter
            ]
        case ast.Assign(value=value) | ast.AnnAssign(value=value):
            pass
    return read_default("**", value.id) if isinstance(value, ast.Name) else ast.literal_eval(value)


def is_word_list(argument: str) -> bool:
    """Return whether `argument` names a file. Its suffix decides, so a word never depends on the files that exist."""
    return argument.lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"))


def load_word_model(source: str, revision: str | None, language: str | None, **options: Any) -> GroundedVectors:
    """Load a model, or wrap a vector file of `language` in one that leaves its vectors unchanged."""
    if is_model_source(source):
        return load(source, revision=revision, **options)
    table = read_vectors(source, language=language and split_languages(language)[0], revision=revision)
    return GroundedVectors({table.language: table}, np.eye(table.vector_size))


def print_ranking(rows: Iterable[tuple[Any, ...]]) -> None:
    """Print tab-separated rows whose last item is a score."""
    for *names, score in rows:
        print(*(escape_control_characters(str(name)) for name in names), f"{score:.3f}", sep="\t")


def resolve_language(vectors: GroundedVectors, language: str | None) -> str:
    """Return `language`, or the model's only one. It is never guessed, since many words occur in several languages."""
    if language is None and len(vectors.languages) > 1:
        raise InputError(f"Give --language: the model has {', '.join(vectors.languages)}.")
    return language or vectors.languages[0]


def add_language_option(add: AddArgument) -> None:
    add("--language", default=None, help="the language to use, if the model has several")


def add_model_options(add: AddArgument, accepts_vector_file: bool = False) -> None:
    sources = (
        "a preset, a directory, a Hub id or a vector file"
        if accepts_vector_file
        else "a preset, a directory or a Hub id"
    )
    add("--model", default=DEFAULT_MODEL, help=sources)
    add("--revision", default=None, help="the model's branch, tag or commit on the Hub")


def add_correct_option(add: AddArgument) -> None:
    add("--correct", action="store_true", help="replace an unknown word with a known one that is one edit away")


def add_encoding_option(add: AddArgument) -> None:
    default = read_default("spreadsheets", "read_table", "encoding")
    add("--encoding", default=default, help="the encoding of text files without a byte-order mark")


def add_caption_options(add: AddArgument, parameter_prefix: str = "dataset_") -> None:
    """Add the options that locate a dataset's captions. `prepare` names its parameters without the prefix."""
    columns_help = "the caption columns that are not named by their language code"
    add("--caption-columns", nargs="+", action=StoreMapping, metavar="LANGUAGE=COLUMN", help=columns_help)
    add("--dataset-revision", dest=f"{parameter_prefix}revision", help="the dataset's branch, tag or commit on the Hub")
    add("--dataset-config", dest=f"{parameter_prefix}config", help="the dataset's configuration on the Hub")
    add("--sheet", help="the sheet to read, if a workbook has several")
    add_encoding_option(add)


def add_dataset_options(add: AddArgument) -> None:
    add("--image-features", metavar="COLUMN", help="the column of image features, if there are several")
    add("--image-encoder", help=f"the network that computes image features: {ENCODER_CHOICES}")
    add(
        "--validation-split", metavar="SPLIT", help="the split to validate on (default: validation, or held-out images)"
    )
    add_caption_options(add)

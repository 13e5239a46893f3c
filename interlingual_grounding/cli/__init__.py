"""The `interlingual-grounding` command: parse the arguments, call the library, and print its results and messages."""

import argparse
import ast
import io
import json
import logging
import os
import re
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from ..errors import InputError, TrainingStopped, UnknownWordError
from ..files import check_output
from ..progress import logger, set_verbosity
from ..version import __version__
from . import evaluation, images, publishing, training, words
from .parsing import PROGRAM_NAME, CommandParser

COMMANDS = words.COMMANDS | images.COMMANDS | evaluation.COMMANDS | training.COMMANDS | publishing.COMMANDS
_NON_PATH_OPTIONS = ("output", "language", "format", "space", "encoding")  # never name an input file
# `name` or `name=value` as a separate word. Within quotes or a path, backticks are part of the user's text.
_PARAMETER_PATTERN = re.compile(r"(?<![^\s(])`(\w+)(?:=([^`]+))?`(?=[.,:;?)]*(?:\s|$))")


def build_parser(command_names: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Build the parser of all commands. To start quickly, only those in `command_names` get their arguments."""
    description = "Visually grounded word vectors for English, German, Arabic and more."
    parser = argparse.ArgumentParser(PROGRAM_NAME, description=description, suggest_on_error=True)
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, parser_class=CommandParser)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.run.__doc__)
        if name in command_names:
            subparser.define_command(command)
    return parser


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _find_flag(parser: argparse.ArgumentParser, name: str, value: Any) -> str | None:
    """Return the command-line text that sets the parameter `name` to `value`, which is `...` if it is unspecified."""
    for action in parser._actions:
        if action.dest != name or not action.option_strings or value is None:
            continue
        if isinstance(action, argparse.BooleanOptionalAction):
            return action.option_strings[1 if value is False else 0]
        if action.nargs == 0:
            if action.const == (True if value is ... else value):  # --public sets `private=False`, never `private`
                return action.option_strings[0]
        elif value is ...:
            return action.option_strings[0]
        elif not (action.choices and isinstance(value, str)) or value in action.choices:
            return f"{action.option_strings[0]} {_format_value(value)}"
    if "--set" in parser._option_string_actions:
        from ..trainer import Recipe

        if name in Recipe.__dataclass_fields__:
            return f"--set {name}={'...' if value is ... else json.dumps(value).strip('"')}"
    return None


def replace_parameters(message: str, parser: argparse.ArgumentParser, arguments: Sequence[str] = ()) -> str:
    """Replace the Python parameters in `message` with the flags of `parser`, except in text from `arguments`."""

    def replace_match(match: re.Match[str]) -> str:
        if any(match[0] in argument for argument in arguments):
            return match[0]
        try:
            value = ast.literal_eval(match[2] or "...")
        except ValueError, SyntaxError, TypeError:  # a placeholder, as in `output=DIRECTORY`
            value = re.sub(r"""[][{}"',]""", "", match[2].replace(": ", "="))
        return _find_flag(parser, match[1], value) or match[0]

    return _PARAMETER_PATTERN.sub(replace_match, message)


def _iterate_paths(value: Any) -> Iterator[str]:
    """Yield the file paths that `value` may contain, also in the forms `de=file` and `archive::member`."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_paths(item)
    elif isinstance(value, str):
        for text in (value, value.partition("=")[2]):
            yield from (text, text.partition("::")[0])


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or in `sys.argv`, and return the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)  # Windows would pick a code page without Arabic
    options = vars(build_parser(arguments).parse_args(arguments))
    parser, run_command = options.pop("parser"), options.pop("run")

    def rewrite_record(record: logging.LogRecord) -> bool:
        record.msg, record.args = replace_parameters(record.getMessage(), parser, arguments), ()
        return True

    logger.addFilter(rewrite_record)
    try:
        if "output" in options:  # checked against all inputs before any work is done
            inputs = [value for name, value in options.items() if name not in _NON_PATH_OPTIONS]
            check_output(options["output"], *_iterate_paths(inputs))
        with set_verbosity(options.pop("verbose")):
            run_command(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, UnknownWordError, TrainingStopped, OSError) as error:
        reason = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        logger.error(f"Error: {reason}")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeFilter(rewrite_record)
    return 0

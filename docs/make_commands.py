"""Write commands.md from the command line's help: python docs/make_commands.py"""

import argparse
from pathlib import Path

from interlingual_grounding.cli import COMMANDS, build_parser
from interlingual_grounding.markdown import escape_markdown

INTRODUCTION = """# Commands

Results go to standard output and messages to standard error, both as UTF-8. Every command takes `--quiet`, which hides
progress bars and all messages except warnings and errors. Invalid input gives a one-line error and exit status 1, and
an unknown command or flag gives status 2. `docs/make_commands.py` writes this page from `--help`."""


def format_row(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    value = "" if action.nargs == 0 else value + " ..." * (action.nargs in ("+", "*"))
    usage = f"{', '.join(action.option_strings)} {value}".strip().replace("|", r"\|")
    required = "required" if action.required and action.option_strings else None
    return f"| `{usage}` | {escape_markdown('; '.join(filter(None, [required, action.help])))} |"


def format_section(name: str, parser: argparse.ArgumentParser) -> str:
    actions = [action for action in parser._actions if action.dest not in ("help", "verbose")]
    actions.sort(key=lambda action: bool(action.option_strings))  # positional arguments first
    # The marker tells tests/test_docs.py to parse the example without running it.
    example = f"<!-- slow -->\n```sh\n{parser.prog} {COMMANDS[name].example}\n```"
    table = "\n".join(["| Argument | |\n|---|---|", *map(format_row, actions)])
    return "\n\n".join([f"## {name}", parser.description, example, table])


def format_page() -> str:
    [parsers] = [action.choices for action in build_parser()._actions if isinstance(action.choices, dict)]
    return "\n\n".join([INTRODUCTION, *(format_section(name, parser) for name, parser in parsers.items())]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(format_page(), encoding="utf-8")

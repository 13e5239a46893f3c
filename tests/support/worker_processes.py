"""Processes that serve several tests, because importing JAX with Keras, or PyTorch, takes longer than most tests."""

import io
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from unittest import mock


def _set_variables(variables):
    os.environ.update(variables)


def start_worker(**variables):
    """Start an executor with one fresh interpreter, in which the environment `variables` are set."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_variables, (variables,))


def run_command(arguments, cwd, **variables):
    """Run the command line, and return its exit status and its standard error."""
    from interlingual_grounding.cli import main

    with chdir(cwd), mock.patch.dict(os.environ, variables), redirect_stderr(io.StringIO()) as stderr:
        return main(list(map(str, arguments))), stderr.getvalue()


def end_distribution():
    import keras

    keras.distribution.set_distribution(None)


def _run_script(script, arguments, cwd):
    with chdir(cwd), mock.patch.object(sys, "argv", ["-c", *arguments]), redirect_stdout(io.StringIO()) as stdout:
        try:
            exec(script, {})
        except SystemExit as error:
            assert not error.code, error.code
    return stdout.getvalue()


@cache
def _get_torch_process():
    return start_worker()


def run_with_torch(script, *arguments, cwd="."):
    """Run a script as `python -c` would, and return its stdout. This keeps PyTorch out of the test process."""
    return _get_torch_process().submit(_run_script, script, list(map(str, arguments)), os.path.abspath(cwd)).result()

"""Paths of the checkout, and running Python in a subprocess."""

import os
import subprocess
import sys
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[2]
SHARED_DIRECTORY = PROJECT_DIRECTORY.parent / "shared"

# Environment variables for a JAX process. They shorten compilation, which dominates the time of small models.
JAX_VARIABLES = {
    "KERAS_BACKEND": "jax",
    "JAX_PLATFORMS": "cpu",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_cpu_parallel_codegen_split_count=1",
}


def run_python(*arguments, check=True, cwd=None, **variables):
    """Run a fresh interpreter. A variable set to None is removed."""
    env = {name: value for name, value in (os.environ | variables).items() if value is not None}
    if "TF_CPP_MIN_LOG_LEVEL" not in variables:
        env.pop("TF_CPP_MIN_LOG_LEVEL", None)
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=env, cwd=cwd)
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process

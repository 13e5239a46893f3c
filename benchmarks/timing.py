"""Run both sides of a comparison in separate processes, so that neither affects the other's time or peak memory."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COLUMNS = "Job", "Baseline", "This package, s", "Baseline, s", "Speedup", "Peak MB, package and baseline", "Check"


@dataclass(frozen=True)
class Result:
    seconds: float
    output: Any  # the job's output, for comparing the two sides
    peak_mb: float


def read_peak_mb() -> float:
    """Read the peak resident memory, mapped files included. Linux only; `ru_maxrss` would inherit the parent's."""
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) * 1024 / 1e6


def time_job(job: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Call `job` `repeats` times, and return its median duration in seconds and its last output."""
    durations = []
    for _ in range(repeats):
        output = None  # frees the previous output before the next is allocated
        start_time = time.perf_counter()
        output = job()
        durations.append(time.perf_counter() - start_time)
    return sorted(durations)[repeats // 2], output


def run_in_subprocess(function: Callable[..., tuple[float, Any]], *arguments: Any, **environment: str) -> Result:
    """Call a benchmark module's `function`, which returns its duration and its output, in a new interpreter."""
    module = Path(function.__code__.co_filename).stem
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "call"
        path.write_bytes(pickle.dumps(arguments))
        command = [sys.executable, __file__, module, function.__name__, str(path)]
        subprocess.run(command, check=True, env=os.environ | environment)
        return Result(*pickle.loads(path.read_bytes()))


def print_header() -> None:
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|", flush=True)


def print_row(
    job: str,
    baseline_name: str,
    package: Result,
    baseline: Result,
    check: str,
    agrees: bool,
) -> None:
    """Print one row of the table, and exit unless `agrees` confirms that both sides gave the same output."""
    speedup = baseline.seconds / package.seconds
    decimals = 2 if speedup < 2 else 1 if speedup < 100 else 0
    cells = [job, baseline_name, f"{package.seconds:.3g}", f"{baseline.seconds:.3g}"]
    cells.append(f"{speedup:,.{decimals}f}x")
    cells += [f"{package.peak_mb:,.0f} and {baseline.peak_mb:,.0f}", check]
    print(f"| {' | '.join(cells)} |", flush=True)
    if not agrees:
        raise SystemExit(f"{job}: the outputs of this package and of the baseline differ.")


if __name__ == "__main__":
    _, module_name, function_name, call_path = sys.argv
    result = getattr(__import__(module_name), function_name)(*pickle.loads(Path(call_path).read_bytes()))
    Path(call_path).write_bytes(pickle.dumps((*result, read_peak_mb())))

"""CPU feature detection, and block-wise processing on several threads."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_MAX_THREADS = 4  # more threads are limited by memory bandwidth


@functools.cache
def has_cpu_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions (Linux only). Emulated bfloat16 is slower than float32."""
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpu_info.read_text().split())


def split_range(size: int, block_size: int) -> list[slice]:
    """Split `range(size)` into consecutive slices of at most `block_size`."""
    return [slice(start, min(start + block_size, size)) for start in range(0, size, block_size)]


def process_blocks(process_block: Callable[[slice], object], size: int, block_size: int) -> None:
    """Call `process_block` with every slice of `split_range(size, block_size)`, in parallel and in any order."""
    with ThreadPoolExecutor(min(_MAX_THREADS, os.process_cpu_count() or 1)) as pool:
        list(pool.map(process_block, split_range(size, block_size)))

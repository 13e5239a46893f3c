"""Report the training device, and train on several devices and processes through `keras.distribution` on JAX."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..data.loading import SINGLE_SHARD, Shard
from ..errors import InputError
from ..progress import logger

NVIDIA_DEVICES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so"))  # the second exists under WSL
# For glibc's `mallopt`, in bytes: M_TRIM_THRESHOLD, M_TOP_PAD (one heap) and M_MMAP_THRESHOLD (its maximum).
_MALLOC_OPTIONS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}


@dataclass(frozen=True)
class Cluster:
    """This process's shard among those that train together, and their total number of devices."""

    shard: Shard = SINGLE_SHARD
    device_count: int = 1

    @property
    def is_chief(self) -> bool:
        """Whether this is the process that writes to the output directory."""
        return self.shard.index == 0

    def get_batch_rows(self, batch_size: int) -> slice:
        """Return this process's rows of every batch."""
        rows = self.shard.get_row_range(batch_size)
        return slice(rows.start, rows.stop)

    @contextmanager
    def disable_distribution(self) -> Iterator[None]:
        """Run Keras locally within a block, for work that the other processes do not share, such as encoding images."""
        if self.device_count == 1:
            yield
            return
        import keras

        distribution = keras.distribution.distribution()
        keras.distribution.set_distribution(None)
        try:
            yield
        finally:
            keras.distribution.set_distribution(distribution)


def join_cluster(distribute: bool) -> Cluster:
    """Use the distribution that the caller has set or, with `distribute`, set one over all devices."""
    if distribute:
        os.environ.setdefault("KERAS_BACKEND", "jax")
    elif "keras" not in sys.modules:
        return Cluster()
    try:
        from .. import modeling  # noqa: F401  (imports Keras quietly)
    except ModuleNotFoundError as error:
        raise InputError(f'`distribute` needs the extra "jax": pip install ".[jax]" ({error})') from None

    import keras  # isort: skip

    if distribute and keras.distribution.distribution() is None:
        if keras.backend.backend() != "jax":
            raise InputError("`distribute` needs the JAX back end: set KERAS_BACKEND=jax.")
        if "KERAS_DISTRIBUTION_NUM_PROCESSES" in os.environ:
            keras.distribution.initialize()
        keras.distribution.set_distribution(keras.distribution.DataParallel())
    if (distribution := keras.distribution.distribution()) is None:
        return Cluster()
    import jax

    distribution.auto_shard_dataset = False  # the processes split the rows of every batch, not the batches
    shard = Shard(jax.process_index(), jax.process_count())
    # On CPUs, the first collective operation has a timeout of 30 seconds, so it must precede anything slow.
    shard.wait_for_all()
    return Cluster(shard, distribution.device_mesh.devices.size)


def configure_allocator() -> None:
    """Make glibc reuse the memory that a step frees, unless the user has configured it.

    Once `tf.data` has started, which `fit` uses, glibc maps and unmaps every large tensor anew. The page faults then
    more than double the CPU time of a step of the mean encoder. So this must be called after the first step.
    """
    is_configured = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_configured:
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _list_devices() -> tuple[str, list[str]]:
    """Return Keras's back end, and the names of the GPUs or TPUs that it can use."""
    from ..modeling.backend import keras, list_accelerators

    return keras.backend.backend(), [name for name, _ in list_accelerators()]


def describe_device() -> str:
    backend, names = _list_devices()
    return f"{names[0] if names else 'the CPU'}, with {backend}"


def warn_about_unused_gpu() -> None:
    """Warn if the back end cannot use the machine's NVIDIA GPU. The quiet import hides the back end's own warning."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or os.environ.get("JAX_PLATFORMS") == "cpu"
    if is_hidden or not any(path.exists() for path in NVIDIA_DEVICES):
        return
    backend, names = _list_devices()
    if not names:
        package = '"jax[cuda12]"' if backend == "jax" else '"interlingual-grounding[gpu]"'
        logger.warning(
            f"This machine has an NVIDIA GPU, but {backend} cannot use it, so training runs on the CPU. Install CUDA "
            f"with: pip install {package}. Set TF_CPP_MIN_LOG_LEVEL=0 to see which library is missing."
        )

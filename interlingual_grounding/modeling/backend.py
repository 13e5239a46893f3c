"""Back-end specifics: a quiet import of Keras, GPU memory, the choice of precision, and a fused optimizer."""

import os
import sys
import tempfile
from importlib.util import find_spec
from typing import Any

from ..hardware import has_cpu_bfloat16

_MIN_FUSED_ELEMENTS = 1 << 18  # for a smaller weight, compiling the update costs more than it saves


def _import_keras_quietly() -> None:
    """Import Keras without the back end's start-up logs, unless the user has set `TF_CPP_MIN_LOG_LEVEL`.

    TensorFlow logs from C++ before any setting takes effect, so the file descriptor itself is redirected.
    """
    if "keras" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    sys.stderr.flush()
    original_descriptor = os.dup(2)
    with tempfile.TemporaryFile() as log_file:
        os.dup2(log_file.fileno(), 2)
        try:
            import keras  # noqa: F401

            if find_spec("tensorflow"):  # Keras eventually imports it on the other back ends too
                import tensorflow as tf

                tf.get_logger().setLevel("ERROR")
        finally:
            os.dup2(original_descriptor, 2)
            os.close(original_descriptor)


# Allocate GPU memory on demand. By default, TensorFlow and JAX reserve most of it at their first operation.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_import_keras_quietly()

import keras  # noqa: E402


def get_tensorflow() -> Any:
    """Return the `tensorflow` module if it is the back end, and otherwise None."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    return tf


def list_accelerators() -> list[tuple[str, bool]]:
    """List the name of every visible GPU or TPU, and whether it multiplies bfloat16 natively."""
    if tf := get_tensorflow():
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return [(gpu.get("device_name", "a GPU"), gpu.get("compute_capability", (0,)) >= (8,)) for gpu in gpus]
    if keras.backend.backend() != "jax":
        return []
    import jax

    def supports_bfloat16(device: Any) -> bool:
        return device.platform == "tpu" or getattr(device, "compute_capability", "").startswith(("8", "9", "1"))

    return [(device.device_kind, supports_bfloat16(device)) for device in jax.devices() if device.platform != "cpu"]


def select_precision() -> str:
    """Return "bfloat16" if the back end multiplies it faster than float32 on this hardware, and otherwise "float32"."""
    if accelerators := list_accelerators():
        is_faster = all(supports_bfloat16 for _, supports_bfloat16 in accelerators)
    else:
        is_faster = keras.backend.backend() == "tensorflow" and has_cpu_bfloat16()  # on a CPU, it slows JAX down
    return "bfloat16" if is_faster else "float32"


@keras.saving.register_keras_serializable("interlingual_grounding")
class FusedNadam(keras.optimizers.Nadam):
    """Keras's Nadam, whose update TensorFlow compiles into one pass over a large weight instead of a dozen."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        update, tf = super().update_step, get_tensorflow()
        if tf is None or tf.executing_eagerly() or variable.shape.num_elements() < _MIN_FUSED_ELEMENTS:
            return update(gradient, variable, learning_rate)
        fused_update = tf.function(lambda grad, rate: update(grad, variable, rate), jit_compile=True, autograph=False)
        fused_update(tf.convert_to_tensor(gradient), tf.convert_to_tensor(learning_rate))

"""GPU settings, and the tests that also run on JAX."""

import pytest
from support.environment import JAX_VARIABLES, PROJECT_DIRECTORY, run_python

from interlingual_grounding.modeling import backend

import keras  # isort: skip
import tensorflow as tf  # isort: skip

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="these start from TensorFlow")


@pytest.mark.slow
def test_import_enables_gpu_memory_growth_without_logs():
    names = ["TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"]
    code = f"import interlingual_grounding.modeling, os; print(*map(os.getenv, {names}))"
    process = run_python("-c", code, **dict.fromkeys(names))
    assert (process.stdout, process.stderr) == ("true false\n", "")


@pytest.mark.parametrize(("visible_gpus", "expected"), [([], "float32"), (["gpu"], "bfloat16")])
def test_precision_depends_on_visible_gpus(monkeypatch, visible_gpus, expected):
    monkeypatch.setattr(backend, "has_cpu_bfloat16", lambda: False)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["gpu"])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: visible_gpus)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {"compute_capability": (9, 0)})
    assert backend.select_precision() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "patterns",
    [
        ["modeling/test_*.py"],
        ["trainer/test_custom_components.py", "trainer/test_keras_callbacks.py", "trainer/test_resumption.py"],
    ],
    ids=["modeling", "trainer"],
)
def test_suite_passes_on_jax(patterns):
    files = [path for pattern in patterns for path in sorted((PROJECT_DIRECTORY / "tests").glob(pattern))]
    process = run_python("-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", *files, **JAX_VARIABLES)
    assert " passed" in process.stdout

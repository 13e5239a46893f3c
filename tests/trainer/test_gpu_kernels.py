"""Whether a training step can stay on a GPU. TensorFlow's registry of kernels shows that without one."""

import pytest
from support import synthetic_world

import interlingual_grounding as ig
from interlingual_grounding.modeling import GroundingModel

import keras  # isort: skip
import tensorflow as tf  # isort: skip
from tensorflow.python.framework import kernels  # isort: skip

pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow" or not tf.test.is_built_with_cuda(), reason="there are no GPU kernels"
)


class TracingFinished(BaseException):
    """Ends a training run once its step has been traced."""


def iterate_operations(graph):
    """Yield the operations of a graph, and of the loop bodies and other functions that it calls."""
    yield from graph.get_operations()
    for function in graph._functions.values():
        yield from iterate_operations(function.graph)


def has_gpu_kernel(operation):
    def is_satisfied(constraint):
        attribute = operation.node_def.attr[constraint.name]
        return set(attribute.list.type or [attribute.type]) <= set(constraint.allowed_values.list.type)

    registered = kernels.get_registered_kernels_for_op(operation.type).kernel
    return any(
        kernel.device_type in ("GPU", "DEFAULT") and all(map(is_satisfied, kernel.constraint)) for kernel in registered
    )


def find_host_operations(graph):
    """Return the operations on floats that only the host can run. Shapes and indices are computed there in any case."""
    host_operations = set()
    for operation in iterate_operations(graph):
        floats = {tensor.dtype.name for tensor in (*operation.inputs, *operation.outputs) if tensor.dtype.is_floating}
        if floats and not has_gpu_kernel(operation):
            host_operations.add((operation.type, *sorted(floats)))
    return host_operations


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("recipe", ["contrastive", "paper"])
def test_all_step_operations_have_gpu_kernels(monkeypatch, tmp_path, recipe, precision):
    train_step, graphs = GroundingModel.train_step, []

    @tf.autograph.experimental.do_not_convert
    def trace_step(model, batch):
        assert bool(model.looks) == (recipe == "contrastive")
        with monkeypatch.context() as patch:
            patch.setattr(tf.config, "get_visible_devices", lambda device_type: [f"/physical_device:{device_type}:0"])
            train_step(model, batch)
        graphs.append(tf.compat.v1.get_default_graph())
        raise TracingFinished

    monkeypatch.setattr(GroundingModel, "train_step", trace_step)
    dataset = synthetic_world.write_dataset(tmp_path / "images.parquet", 100)
    options = {"recipe": recipe, "precision": precision, "initial_embeddings": synthetic_world.create_untrained_model()}
    with pytest.raises(TracingFinished):
        ig.train(dataset, output=tmp_path / "run", **options)

    [graph] = graphs
    assert find_host_operations(graph) == set()
    types = {operation.type for operation in iterate_operations(graph)}
    assert "InplaceAdd" not in types  # it has a kernel, but one that races on repeated rows
    assert recipe != "paper" or {"InplaceUpdate", "TensorScatterAdd"} <= types


def test_missing_kernel_inside_loop_is_detected():
    @tf.function(autograph=False)
    def fill_rows(rows):
        return tf.while_loop(
            lambda r: r[0] < 1, lambda r: [tf.tensor_scatter_nd_add(r, [[0]], tf.ones(1, r.dtype))], [rows]
        )

    graphs = [fill_rows.get_concrete_function(tf.TensorSpec([2], dtype)).graph for dtype in (tf.float32, tf.bfloat16)]
    assert [find_host_operations(graph) for graph in graphs] == [set(), {("TensorScatterAdd", "bfloat16")}]

"""Pack a padded batch into the LSTM steps that have to be computed, and provide the buffers for their results.

A step is a node, and its parent is the preceding step. Padding creates no node, and captions with a common prefix
("a man in ...") share its nodes. Nodes are numbered from 1 in order of time. Node 0 is the zero state.
"""

from typing import Any, NamedTuple

import keras
from keras import ops

from .backend import get_tensorflow

# JAX compiles for fixed shapes. There, arrays have a row for every position of the padded batch, and loops take
# fixed-size tiles of the rows in use. On both back ends, one graph serves all batches.
FIXED_SHAPES = keras.backend.backend() == "jax"


def _round_up(size: Any, multiple: int) -> Any:
    """Round `size` up to reduce the number of shapes, because oneDNN generates a kernel for every new shape."""
    return ops.where(size < multiple, size, (size + multiple - 1) // multiple * multiple)


class Packing(NamedTuple):
    """A batch's nodes. A run is a range of nodes in which none depends on another."""

    node_count: Any
    positions: Any  # every node's index in the flattened batch
    parents: Any
    final_nodes: Any  # one per caption

    def get_nodes(self, start: Any, end: Any, tile_size: int) -> Any:
        """Return the nodes from `start` to `end`, padded with a dummy node: to `tile_size`, if shapes are fixed."""
        nodes = start + ops.arange(tile_size if FIXED_SHAPES else _round_up(end - start, 8), dtype="int32")
        return ops.where(nodes < end, nodes, ops.shape(self.parents)[0] - 1)

    def find_run_end(self, start: Any, tile_size: int) -> Any:
        """Return the end of the longest run that begins at `start`."""
        nodes = ops.minimum(start + ops.arange(tile_size, dtype="int32"), self.node_count + 1)
        is_blocked = (ops.take(self.parents, nodes) >= start) | (nodes > self.node_count)
        return ops.min(ops.where(is_blocked, nodes, start + tile_size))

    def find_run_start(self, end: Any, tile_size: int) -> Any:
        """Return the start of a run that stops before `end`."""
        nodes = ops.maximum(end - 1 - ops.arange(tile_size, dtype="int32"), 0)
        return ops.maximum(ops.max(ops.take(self.parents, nodes)) + 1, end - tile_size)


def _sort_true_first(flags: Any) -> Any:
    """Return indices along the last axis: those of the true flags, in order, and then the rest."""
    size = ops.shape(flags)[-1]
    return ops.cast(ops.argsort(ops.arange(size, dtype="int32") + ops.where(flags, 0, size), axis=-1), "int32")


def pack_batch(mask: Any, token_ids: Any = None) -> Packing:
    """Pack a `(batch, time)` mask, which may have gaps. Equal `token_ids` must stand for equal inputs."""
    batch, time = ops.shape(mask)
    rows, steps = ops.arange(batch, dtype="int32")[:, None], ops.arange(time, dtype="int32")[None, :]
    positions = rows * time + _sort_true_first(mask)
    lengths = ops.sum(ops.cast(mask, "int32"), axis=1, keepdims=True)

    source_rows = rows + 0 * steps  # for every step of every caption, the caption that computes it
    if token_ids is not None:
        ids = ops.take(token_ids, positions)
        prefix_lengths = ops.min(ops.where(ops.equal(ids[:, None], ids[None]), time, steps[None]), axis=-1)
        is_shared = ops.minimum(prefix_lengths, ops.transpose(lengths))[:, None] > steps[..., None]
        source_rows = ops.min(ops.where(is_shared, rows[None, None, :, 0], batch - 1), axis=-1)

    is_node = ops.reshape(ops.transpose((steps < lengths) & ops.equal(source_rows, rows)), (-1,))
    node_indices = ops.cumsum(ops.cast(is_node, "int32"))
    nodes = ops.pad(ops.take(node_indices, steps * batch + source_rows), [(0, 0), (1, 0)])
    node_count, order = node_indices[-1], _sort_true_first(is_node)
    order = order if FIXED_SHAPES else order[: _round_up(node_count, 64)]

    def gather_by_node(values: Any) -> Any:
        return ops.pad(ops.take(ops.transpose(values), order), [(1, 1)])  # the zero state, and the dummy node

    final_nodes = ops.take(nodes, rows * (time + 1) + lengths)[:, 0]
    return Packing(node_count, gather_by_node(positions), gather_by_node(nodes[:, :-1]), final_nodes)


# A loop fills these buffers row by row, without a copy for every write. XLA ensures that itself. TensorFlow's scatter
# copies the array, which takes a quarter of a CPU step, and has no GPU kernel for bfloat16, so it uses in-place ops.


def create_buffer(row_count: Any, column_count: int, dtype: Any = "float32") -> Any:
    if tf := get_tensorflow():  # unlike two equal `zeros`, two of these are never merged
        return tf.raw_ops.Empty(shape=[row_count, column_count], dtype=dtype, init=True)
    return ops.zeros((row_count, column_count), dtype)


def get_rows(buffer: Any, indices: Any) -> Any:
    return ops.take(buffer, indices, axis=0)


def set_rows(buffer: Any, indices: Any, rows: Any) -> Any:
    """Set rows of a buffer. A repeated index must come with equal rows. Use only the result afterwards."""
    rows = ops.cast(rows, buffer.dtype)
    if tf := get_tensorflow():
        return tf.raw_ops.InplaceUpdate(x=buffer, i=indices, v=rows)
    return ops.scatter_update(buffer, indices[:, None], rows)


def add_rows(buffer: Any, indices: Any, rows: Any) -> Any:
    """Add to rows of a float32 buffer. Indices may repeat. Use only the result afterwards."""
    rows = ops.cast(rows, "float32")
    # On a GPU, adding in place would race on repeated rows, and a copy is cheap.
    if (tf := get_tensorflow()) and not tf.config.get_visible_devices("GPU"):
        return tf.raw_ops.InplaceAdd(x=buffer, i=indices, v=rows)
    return ops.scatter_update(buffer, indices[:, None], rows, reduction="add")

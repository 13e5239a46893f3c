"""The LSTM's forward and backward pass over packed nodes.

Products run in the dtype of the weights. The gates and the cell state are always float32.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from .packing import FIXED_SHAPES, Packing, add_rows, create_buffer, get_rows, pack_batch, set_rows

_STEP_TILE_SIZE = 128 if FIXED_SHAPES else 512  # the most nodes in one iteration of the forward or backward loop
_GRADIENT_TILE_SIZE = 1024  # with fixed shapes, the nodes in one product of the weight gradient


def _create_multiplier(weights: Any) -> Callable[[Any], Any]:
    """Return a function for `rows @ weights`, transposed in bfloat16, where oneDNN repacks every right operand."""
    if keras.backend.standardize_dtype(weights.dtype) != "bfloat16":
        return lambda rows: ops.matmul(rows, weights)
    transposed = ops.transpose(weights)
    return lambda rows: ops.transpose(ops.matmul(transposed, ops.transpose(rows)))


def _activate_gates(products: Any) -> tuple[Any, Any, Any, Any]:
    """Return the input, forget, candidate and output gates, in Keras's order."""
    i, f, g, o = (ops.cast(part, "float32") for part in ops.split(products, 4, axis=1))
    return ops.sigmoid(i), ops.sigmoid(f), ops.tanh(g), ops.sigmoid(o)


def _compute_final_states(tokens: Any, weights: Any, packing: Packing, tile_size: int) -> Any:
    """Run the LSTM. `tokens` has a row per node. `weights` stacks the input weights on the recurrent ones."""
    input_dim, units, dtype = tokens.shape[1], weights.shape[1] // 4, weights.dtype
    row_count, end_of_nodes = ops.shape(packing.parents)[0], packing.node_count + 1

    @ops.custom_gradient
    def run_lstm(tokens: Any, weights: Any) -> Any:
        multiply_weights = _create_multiplier(weights)

        def get_step_inputs(nodes: Any, states: Any) -> list[Any]:
            return [get_rows(tokens, nodes), get_rows(states, get_rows(packing.parents, nodes))]

        def step_forward(start: Any, products: Any, cells: Any, states: Any) -> Any:
            end = packing.find_run_end(start, tile_size)
            nodes = packing.get_nodes(start, end, tile_size)
            product = multiply_weights(ops.concatenate(get_step_inputs(nodes, states), axis=1))
            i, f, g, o = _activate_gates(product)
            cell = f * get_rows(cells, get_rows(packing.parents, nodes)) + i * g
            state = o * ops.tanh(cell)
            return end, set_rows(products, nodes, product), set_rows(cells, nodes, cell), set_rows(states, nodes, state)

        buffers = (
            create_buffer(row_count, 4 * units, dtype),
            create_buffer(row_count, units),
            create_buffer(row_count, units, dtype),
        )
        _, products, cells, states = ops.while_loop(
            lambda start, *_: start < end_of_nodes, step_forward, (ops.ones((), "int32"), *buffers)
        )

        def compute_gradients(*args: Any, upstream: Any = None) -> Any:
            # PyTorch passes `upstream`, the other back ends an argument, and TensorFlow's may be sparse.
            upstream = ops.reshape(args[0] if upstream is None else upstream, (-1, units))
            multiply_recurrent = _create_multiplier(ops.transpose(weights[input_dim:]))

            def step_backward(end: Any, d_products: Any, d_cells: Any, d_states: Any) -> Any:
                start = packing.find_run_start(end, tile_size)
                nodes = packing.get_nodes(start, end, tile_size)
                parents = get_rows(packing.parents, nodes)
                i, f, g, o = _activate_gates(get_rows(products, nodes))
                cell_tanh = ops.tanh(get_rows(cells, nodes))
                d_cell_tanh = get_rows(d_states, nodes) * o
                d_cell = get_rows(d_cells, nodes) + d_cell_tanh * (1 - cell_tanh * cell_tanh)
                d_g, d_previous = d_cell * i, d_cell * f
                d_gates = [
                    d_g * g * (1 - i),
                    d_previous * get_rows(cells, parents) * (1 - f),
                    d_g * (1 - g * g),
                    d_cell_tanh * cell_tanh * (1 - o),
                ]
                d_product = ops.concatenate([ops.cast(part, dtype) for part in d_gates], axis=1)
                return (
                    start,
                    set_rows(d_products, nodes, d_product),
                    add_rows(d_cells, parents, d_previous),
                    add_rows(d_states, parents, multiply_recurrent(d_product)),
                )

            d_states = add_rows(create_buffer(row_count, units), packing.final_nodes, upstream)
            buffers = create_buffer(row_count, 4 * units, dtype), create_buffer(row_count, units), d_states
            _, d_products, _, _ = ops.while_loop(lambda end, *_: end > 1, step_backward, (end_of_nodes, *buffers))

            # The weights' gradient is one product over all nodes, not one per step.
            def compute_weight_gradient(nodes: Any, d_rows: Any) -> Any:
                step_inputs = get_step_inputs(nodes, states)
                return ops.concatenate([ops.matmul(ops.transpose(inputs), d_rows) for inputs in step_inputs])

            if FIXED_SHAPES:

                def add_tile(index: Any, total: Any) -> Any:
                    nodes = packing.get_nodes(index * _GRADIENT_TILE_SIZE, end_of_nodes, _GRADIENT_TILE_SIZE)
                    return total + compute_weight_gradient(nodes, get_rows(d_products, nodes))

                tile_count = packing.node_count // _GRADIENT_TILE_SIZE + 1
                d_weights = ops.cast(ops.fori_loop(0, tile_count, add_tile, ops.zeros(weights.shape)), dtype)
            else:
                d_weights = compute_weight_gradient(ops.arange(row_count), d_products)
            return ops.matmul(d_products, ops.transpose(weights[:input_dim])), d_weights

        return get_rows(states, packing.final_nodes), compute_gradients

    return run_lstm(tokens, weights)


def _run_on_device(inputs: Any, mask: Any, token_ids: Any, weights: Any) -> Any:
    packing = pack_batch(mask, token_ids)
    tokens = get_rows(ops.reshape(inputs, (-1, inputs.shape[-1])), packing.positions)
    tokens = ops.pad(tokens, [(0, 0), (0, 1)], constant_values=1)  # this column multiplies the bias
    tile_size = min(_STEP_TILE_SIZE, inputs.shape[0]) if FIXED_SHAPES else _STEP_TILE_SIZE
    return _compute_final_states(tokens, weights, packing, tile_size)


def run_packed_lstm(inputs: Any, mask: Any, token_ids: Any, kernel: Any, recurrent_kernel: Any, bias: Any) -> Any:
    """Compute what `keras.layers.LSTM` with these weights returns for `(batch, time, input_dim)` inputs."""
    weights = ops.concatenate([kernel, ops.expand_dims(bias, 0), recurrent_kernel], axis=0)
    distribution = keras.distribution.distribution() if FIXED_SHAPES else None
    if distribution is None:
        return _run_on_device(inputs, mask, token_ids, weights)
    import jax

    # Outside a compiled step, the other processes do not participate.
    if not isinstance(inputs, jax.core.Tracer) or inputs.shape[0] % distribution.device_mesh.devices.size:
        return _run_on_device(inputs, mask, token_ids, weights)
    # Every device packs its shard. By default, JAX would gather the batch and compute all of it on every device.
    by_row, replicated = jax.sharding.PartitionSpec(distribution.batch_dim_name), jax.sharding.PartitionSpec()
    mesh = distribution.device_mesh.backend_mesh
    run_sharded = jax.shard_map(
        _run_on_device, mesh=mesh, in_specs=(by_row, by_row, by_row, replicated), out_specs=by_row, check_vma=False
    )
    return run_sharded(inputs, mask, token_ids, weights)

"""Inception-V3 in Keras, with the weights of `timm/inception_v3.tv_in1k` and the arithmetic of PyTorch's autocast.

Convolutions take and return bfloat16, and batch normalisation computes in float32. Hardware without bfloat16 multiplies
in float32 but rounds at the same steps, so that machines agree to a cosine of 0.9999. Rounding elsewhere, as folding
the normalisation into the kernels would, lowers that to 0.998.
"""

import re
from functools import partial
from typing import Any

import numpy as np

from .. import hub
from ..immutable import Array
from ..modeling import select_precision
from ..vectors.tensors import map_tensors

import keras  # isort: skip

_BATCH_NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")  # in the order of `_apply_batch_norm_relu`
_EPSILON = 1e-3  # of timm's batch normalisation


def _apply_batch_norm_relu(scale: Array, shift: Array, mean: Array, variance: Array, values: Any) -> Any:
    values = keras.ops.cast(values, "bfloat16")
    if keras.backend.backend() == "tensorflow":  # its one pass makes the network a fifth faster than Keras's four
        import tensorflow as tf

        values, *_ = tf.compat.v1.nn.fused_batch_norm(values, scale, shift, mean, variance, _EPSILON, is_training=False)
    else:
        values = keras.ops.cast(values, "float32")
        values = keras.ops.batch_normalization(values, mean, variance, -1, shift, scale, _EPSILON)
    return keras.ops.relu(keras.ops.cast(values, "bfloat16"))


def load_inception_v3() -> Any:
    """Load a model that maps `(batch, 299, 299, 3)` pixels in [-1, 1] to `(batch, 2048)` features."""
    weights, _ = map_tensors(hub.download_file("timm/inception_v3.tv_in1k", "model.safetensors"))
    names = [name.removesuffix(".conv.weight") for name in weights if re.match(r"(Conv|Mixed).*\.conv\.weight", name)]
    # Keras creates a block's branches in the order of timm's names, but with the double and the pooling branch last.
    names.sort(key=lambda name: (name.split(".")[0], "pool" in name, "dbl" in name, name))
    base = keras.applications.InceptionV3(weights=None, include_top=False, pooling="avg", input_shape=(299, 299, 3))
    convolutions = [layer.name for layer in base.layers if isinstance(layer, keras.layers.Conv2D)]
    convolutions.sort(key=lambda name: int(re.sub(r"^conv2d_?", "", name) or 0))  # in order of creation
    timm_names = dict(zip(convolutions, names, strict=True))
    precision = select_precision()

    def rebuild_layer(layer: Any, inputs: Any, **_: Any) -> Any:
        config = layer.get_config() | {"dtype": precision}
        if isinstance(layer, keras.layers.BatchNormalization | keras.layers.Activation):
            return inputs  # they are applied with their convolution, below
        if isinstance(layer, keras.layers.AveragePooling2D):  # PyTorch counts the padding in the average
            inputs = keras.layers.ZeroPadding2D(1, dtype=precision)(inputs)
            config["padding"] = "valid"
        if not isinstance(layer, keras.layers.Conv2D):
            return type(layer).from_config(config)(inputs)
        name = timm_names[layer.name]
        convolution = keras.layers.Conv2D.from_config({**config, "kernel_initializer": "zeros"})
        outputs = convolution(keras.ops.cast(inputs, "bfloat16"))
        convolution.set_weights([weights[f"{name}.conv.weight"].transpose(2, 3, 1, 0).astype("bfloat16")])
        statistics = [np.array(weights[f"{name}.bn.{suffix}"]) for suffix in _BATCH_NORM_WEIGHTS]
        normalize = partial(_apply_batch_norm_relu, *statistics)
        return keras.layers.Lambda(normalize, outputs.shape[1:], autocast=False)(outputs)

    return keras.models.clone_model(base, clone_function=lambda layer: layer, call_function=rebuild_layer)

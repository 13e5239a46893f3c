"""The image towers of SigLIP 2 and DINOv2 in Keras, loaded from checkpoints in the layout of transformers.

With bfloat16, only the dense layers round. Rounding attention and GELU too would double the error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from .. import hub
from ..immutable import Array
from ..modeling import select_precision
from ..vectors.tensors import map_tensors

import keras  # isort: skip
from keras import ops  # isort: skip


class _TowerConfig(msgspec.Struct):
    """A checkpoint's config omits the values that equal these defaults of transformers."""

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    image_size: int = 224
    patch_size: int = 16
    layer_norm_eps: float = 1e-6


class _SiglipConfig(msgspec.Struct):
    vision_config: _TowerConfig


def _apply_tanh_gelu(values: Any) -> Any:
    """Apply GELU's tanh approximation as a sigmoid. Keras's version computes a power, which is slow on a CPU."""
    slope = math.sqrt(8 / math.pi)
    return values * ops.sigmoid(values * (slope + 0.044715 * slope * values * values))


@dataclass(frozen=True)
class _TowerBuilder:
    """Builds a functional graph. A method applies the layers whose weights have the prefix `name`."""

    weights: dict[str, Array]
    config: _TowerConfig
    precision: str
    activation: Callable[[Any], Any]

    def get_weight_and_bias(self, name: str) -> list[Array]:
        return [self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]]

    def apply_dense(self, values: Any, weight: Array, bias: Array) -> Any:
        layer = keras.layers.Dense(len(bias), kernel_initializer="zeros", dtype=self.precision)
        outputs = layer(values)
        layer.set_weights([weight.T.astype(self.precision), bias.astype(self.precision)])
        return ops.cast(outputs, "float32")

    def apply_layer_norm(self, values: Any, name: str) -> Any:
        layer = keras.layers.LayerNormalization(epsilon=self.config.layer_norm_eps, dtype="float32")
        outputs = layer(values)
        layer.set_weights(self.get_weight_and_bias(name))
        return outputs

    def apply_mlp(self, values: Any, name: str) -> Any:
        hidden = self.activation(self.apply_dense(values, *self.get_weight_and_bias(f"{name}.fc1")))
        return self.apply_dense(hidden, *self.get_weight_and_bias(f"{name}.fc2"))

    def apply_attention(self, queries: Any, keys: Any, values: Any, output_name: str) -> Any:
        head_count, hidden_size = self.config.num_attention_heads, self.config.hidden_size
        heads = [
            ops.reshape(tensor, (-1, tensor.shape[1], head_count, hidden_size // head_count))
            for tensor in (queries, keys, values)
        ]
        attended = ops.reshape(ops.dot_product_attention(*heads), (-1, queries.shape[1], hidden_size))
        return self.apply_dense(attended, *self.get_weight_and_bias(output_name))

    def apply_self_attention(self, tokens: Any, projection_names: list[str], output_name: str) -> Any:
        queries, keys, values = (self.apply_dense(tokens, *self.get_weight_and_bias(name)) for name in projection_names)
        return self.apply_attention(queries, keys, values, output_name)

    def embed_patches(self, pixels: Any, name: str) -> Any:
        size = self.config.patch_size
        count = pixels.shape[1] // size
        patches = ops.transpose(ops.reshape(pixels, (-1, count, size, count, size, 3)), (0, 1, 3, 5, 2, 4))
        weight, bias = self.get_weight_and_bias(name)
        return self.apply_dense(ops.reshape(patches, (-1, count**2, 3 * size**2)), weight.reshape(len(bias), -1), bias)

    def build_model(self, pixels: Any, features: Any) -> Any:
        model = keras.Model(pixels, features)
        if keras.backend.backend() == "tensorflow" and self.precision == "float32":
            model.jit_compile = True  # Keras leaves it off on a CPU, where fusing the elementwise steps saves a sixth
        return model


def _download_checkpoint(repo_id: str) -> tuple[bytes, dict[str, Array]]:
    config = hub.download_file(repo_id, "config.json").read_bytes()
    return config, map_tensors(hub.download_file(repo_id, "model.safetensors"))[0]


def _apply_attention_pooling(tower: _TowerBuilder, tokens: Any) -> Any:
    """Pool the tokens with SigLIP's head, in which one learned probe attends to all patches."""
    probe = ops.zeros_like(tokens[:, :1]) + tower.weights["head.probe"].astype(np.float32)
    weights, biases = (np.split(tower.weights[f"head.attention.in_proj_{name}"], 3) for name in ("weight", "bias"))
    queries, keys, values = map(tower.apply_dense, (probe, tokens, tokens), weights, biases, strict=True)
    pooled = tower.apply_attention(queries, keys, values, "head.attention.out_proj")
    return (pooled + tower.apply_mlp(tower.apply_layer_norm(pooled, "head.layernorm"), "head.mlp"))[:, 0]


def load_siglip(repo_id: str) -> Any:
    """Load a model that maps `(batch, size, size, 3)` pixels in [-1, 1] to `(batch, hidden_size)` unit vectors."""
    config_json, weights = _download_checkpoint(repo_id)
    config = msgspec.json.decode(config_json, type=_SiglipConfig).vision_config
    weights = {name.removeprefix("vision_model."): weight for name, weight in weights.items()}
    tower = _TowerBuilder(weights, config, select_precision(), _apply_tanh_gelu)
    pixels = keras.Input((config.image_size, config.image_size, 3))
    tokens = tower.embed_patches(pixels, "embeddings.patch_embedding")
    tokens += weights["embeddings.position_embedding.weight"].astype(np.float32)
    for index in range(config.num_hidden_layers):
        name = f"encoder.layers.{index}"
        projections = [f"{name}.self_attn.{projection}_proj" for projection in "qkv"]
        normalized = tower.apply_layer_norm(tokens, f"{name}.layer_norm1")
        tokens += tower.apply_self_attention(normalized, projections, f"{name}.self_attn.out_proj")
        tokens += tower.apply_mlp(tower.apply_layer_norm(tokens, f"{name}.layer_norm2"), f"{name}.mlp")
    features = _apply_attention_pooling(tower, tower.apply_layer_norm(tokens, "post_layernorm"))
    return tower.build_model(pixels, ops.normalize(features))


def _resize_position_embeddings(embeddings: Array, target_size: int) -> Array:
    """Resize a flattened square grid as PyTorch's bicubic mode does: Keys' kernel with a = -0.75.

    Keras has a = -0.5, which leaves DINOv2's features at a cosine of only 0.9997 from the reference.
    """
    source_size = math.isqrt(len(embeddings))
    centres = (np.arange(target_size) + 0.5) * source_size / target_size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2)
    matrix = np.einsum("tk,tks->ts", weights, np.eye(source_size)[taps.clip(0, source_size - 1).astype(int)])
    grid = embeddings.reshape(source_size, source_size, -1)
    resized: Array = np.einsum("ay,bx,yxc->abc", matrix, matrix, grid, optimize=True)
    return resized.reshape(target_size**2, -1).astype(np.float32)


def load_dinov2(repo_id: str, image_size: int) -> Any:
    """Load a model that maps normalized pixels to the class token, followed by the mean of the patch tokens."""
    config_json, weights = _download_checkpoint(repo_id)
    config = msgspec.json.decode(config_json, type=_TowerConfig)
    # With bfloat16 products, the features fall below a cosine of 0.999 from PyTorch's.
    tower = _TowerBuilder(weights, config, "float32", lambda values: ops.gelu(values, approximate=False))
    pixels = keras.Input((image_size, image_size, 3))
    positions = weights["embeddings.position_embeddings"][0]
    patches = tower.embed_patches(pixels, "embeddings.patch_embeddings.projection")
    patches += _resize_position_embeddings(positions[1:], image_size // config.patch_size)
    class_token = ops.zeros_like(patches[:, :1]) + (weights["embeddings.cls_token"] + positions[0])
    tokens = ops.concatenate([class_token, patches], axis=1)
    for index in range(config.num_hidden_layers):
        name = f"encoder.layer.{index}"
        projections = [f"{name}.attention.attention.{projection}" for projection in ("query", "key", "value")]
        normalized = tower.apply_layer_norm(tokens, f"{name}.norm1")
        attended = tower.apply_self_attention(normalized, projections, f"{name}.attention.output.dense")
        tokens += attended * weights[f"{name}.layer_scale1.lambda1"]
        transformed = tower.apply_mlp(tower.apply_layer_norm(tokens, f"{name}.norm2"), f"{name}.mlp")
        tokens += transformed * weights[f"{name}.layer_scale2.lambda1"]
    return tower.build_model(pixels, tower.apply_layer_norm(tokens, "layernorm"))

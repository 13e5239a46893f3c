"""Random weights in the layout of SigLIP 2, with the 768 features that the presets predict, but no layers."""

import json

import numpy as np
from safetensors.numpy import save

REPOSITORY = "google/siglip2-base-patch16-224"


def create_siglip_files(hidden_size=768, patch_size=32):
    shapes = {
        "embeddings.patch_embedding.weight": (hidden_size, 3, patch_size, patch_size),
        "embeddings.patch_embedding.bias": (hidden_size,),
        "embeddings.position_embedding.weight": ((224 // patch_size) ** 2, hidden_size),
        "head.probe": (1, 1, hidden_size),
        "head.attention.in_proj_weight": (3 * hidden_size, hidden_size),
        "head.attention.in_proj_bias": (3 * hidden_size,),
        "head.attention.out_proj.weight": (hidden_size, hidden_size),
        "head.attention.out_proj.bias": (hidden_size,),
        "head.mlp.fc1.weight": (8, hidden_size),
        "head.mlp.fc1.bias": (8,),
        "head.mlp.fc2.weight": (hidden_size, 8),
        "head.mlp.fc2.bias": (hidden_size,),
    }
    rng = np.random.default_rng(0)
    weights = {name: 0.03 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for name in ("post_layernorm", "head.layernorm"):
        weights |= {f"{name}.weight": np.ones(hidden_size), f"{name}.bias": np.zeros(hidden_size)}
    config = {"hidden_size": hidden_size, "patch_size": patch_size, "num_hidden_layers": 0, "num_attention_heads": 1}
    tensors = {f"vision_model.{name}": weight.astype(np.float16) for name, weight in weights.items()}
    return {
        "config.json": json.dumps({"model_type": "siglip", "vision_config": config}).encode(),
        "model.safetensors": save(tensors),
    }

import numpy as np
import pytest
from support.worker_processes import run_with_torch

from interlingual_grounding.images import vision_transformers
from interlingual_grounding.vectors.linalg import l2_normalize

# Saves a random checkpoint in the Hub's layout, two images, and the features that transformers computes for them.
WRITE_CHECKPOINT = """if True:
    import json, sys, numpy, safetensors.torch, torch, transformers
    torch.manual_seed(0)
    config = dict(hidden_size=24, num_hidden_layers=2, num_attention_heads=3)
    is_siglip = sys.argv[1] == "siglip"
    if is_siglip:
        config |= dict(intermediate_size=40, image_size=48)
        model = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**config))
    else:
        model = transformers.Dinov2Model(transformers.Dinov2Config(**config, image_size=112, patch_size=16))
    for weight in model.eval().requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight)
    if is_siglip:
        weights = {"vision_model." + name.removeprefix("vision_model."): w for name, w in model.state_dict().items()}
        safetensors.torch.save_file(weights, "model.safetensors")
        json.dump({"vision_config": config}, open("config.json", "w"))
    else:
        model.save_pretrained(".")
    pixels = torch.rand(2, 3, 48, 48) * 2 - 1
    features = model(pixels).pooler_output if is_siglip else model(pixels).last_hidden_state
    numpy.savez("expected", pixels=pixels.permute(0, 2, 3, 1).numpy(), features=features.numpy())
"""


@pytest.fixture
def write_checkpoint(tmp_path, monkeypatch):
    def write_architecture(architecture):
        run_with_torch(WRITE_CHECKPOINT, architecture, cwd=tmp_path)
        monkeypatch.setattr(vision_transformers.hub, "download_file", lambda _, name: tmp_path / name)
        return np.load(tmp_path / "expected.npz")

    return write_architecture


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_siglip_matches_transformers(write_checkpoint, monkeypatch, precision, tolerance):
    expected = write_checkpoint("siglip")
    monkeypatch.setattr(vision_transformers, "select_precision", lambda: precision)
    actual = vision_transformers.load_siglip("any/name").predict_on_batch(expected["pixels"])
    np.testing.assert_allclose(actual, l2_normalize(expected["features"]), atol=tolerance)


def test_dinov2_matches_transformers(write_checkpoint):
    expected = write_checkpoint("dinov2")
    actual = vision_transformers.load_dinov2("any/name", 48).predict_on_batch(expected["pixels"])
    np.testing.assert_allclose(actual, expected["features"], atol=2e-5)

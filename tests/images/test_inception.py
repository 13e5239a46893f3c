import numpy as np
import pytest
from support.worker_processes import run_with_torch

from interlingual_grounding.images import inception
from interlingual_grounding.vectors.linalg import l2_normalize

# Saves a random timm checkpoint, one image, and the features that timm computes for it.
WRITE_CHECKPOINT = """if True:
    import numpy, safetensors.torch, timm, torch
    torch.manual_seed(0)
    model = timm.create_model("inception_v3", num_classes=0).eval().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.8, 1.2), layer.running_var.uniform_(0.8, 1.2)
            layer.bias.normal_(0, 0.1), layer.running_mean.normal_(0, 0.1)
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    pixels = torch.rand(1, 3, 299, 299) * 2 - 1
    numpy.savez("expected", pixels=pixels.permute(0, 2, 3, 1).numpy(), features=model(pixels).numpy())
"""


@pytest.mark.slow
def test_inception_matches_timm(tmp_path, monkeypatch):
    run_with_torch(WRITE_CHECKPOINT, cwd=tmp_path)
    monkeypatch.setattr(inception.hub, "download_file", lambda _, name: tmp_path / name)
    expected = np.load(tmp_path / "expected.npz")
    features = inception.load_inception_v3().predict_on_batch(expected["pixels"]).astype(np.float32)
    assert np.vdot(l2_normalize(features), l2_normalize(expected["features"])) > 0.9999

"""Faster teacher inference on the CPU: bfloat16 where supported, otherwise int8 quantization. Imports PyTorch."""

import platform
from collections.abc import Callable
from typing import Any

import torch

from ..hardware import has_cpu_bfloat16


class _Int8Linear(torch.nn.Module):
    """A quantized linear layer with one scale per token and one per output channel.

    A few input channels of a transformer are outliers, so half of their magnitude is first moved into the weights
    (SmoothQuant, Xiao et al. 2023). Weights use seven bits, because AVX2's sums of two products saturate.
    """

    def __init__(self, layer: Any, input_maxima: Any) -> None:
        super().__init__()
        weight = layer.weight.detach()
        smoothing = (input_maxima.clamp_min(1e-3) / weight.abs().amax(0).clamp_min(1e-4)).sqrt()
        weight = weight * smoothing
        self.inverse_smoothing, self.bias = 1 / smoothing, layer.bias.detach()
        self.scales = weight.abs().amax(1).clamp_min(1e-9) / 63
        self.zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().to(torch.int8), None)

    def forward(self, inputs: Any) -> Any:
        rows = inputs.reshape(-1, inputs.shape[-1]) * self.inverse_smoothing
        token_scales = rows.abs().amax(1, keepdim=True).clamp_min_(1e-6) / 127
        quantized = rows.div_(token_scales).add_(128.5).to(torch.uint8)
        outputs = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, 128, self.packed, self.scales, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, outputs, token_scales, out=outputs).view(*inputs.shape[:-1], -1)


def accelerate_model(model: Any, run_calibration: Callable[[], Any]) -> None:
    """Convert `model` in place. `run_calibration` runs it on typical input, to measure the range of every channel."""
    if next(model.parameters()).device.type != "cpu" or platform.machine() not in ("x86_64", "AMD64"):
        return
    if has_cpu_bfloat16():
        model.to(torch.bfloat16)
        return
    input_maxima: dict[Any, Any] = {}

    def record_maxima(layer: Any, inputs: Any) -> None:
        maxima = inputs[0].abs().flatten(0, -2).amax(0)
        input_maxima[layer] = torch.maximum(input_maxima.get(layer, maxima), maxima)

    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    hooks = [layer.register_forward_pre_hook(record_maxima) for layer in layers.values() if layer.bias is not None]
    with torch.no_grad():
        run_calibration()
    for hook in hooks:
        hook.remove()
    for name, layer in layers.items():
        if layer in input_maxima:
            model.set_submodule(name, _Int8Linear(layer, input_maxima[layer]))

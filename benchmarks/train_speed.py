"""Whole epochs of the paper-size model on real captions, beside stock Keras or, on a GPU, cuDNN in PyTorch.

All sides start from the same weights and see the same batches. The peers get each batch padded to its own longest
caption, and compile before the timing starts, as the package does. The text vectors are random, with 300 dimensions.
"""

from typing import Any

import numpy as np
from timing import Result, print_row, run_in_subprocess, time_job

TEXT_DIM, GROUNDED_DIM, BATCH_SIZE = 300, 1024, 256
GPU_REPEATS = 5  # the median excludes the first pass, in which PyTorch warms its caches for each batch shape


def _create_inputs(
    dataset: str, image_count: int | None, languages: list[str]
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    from interlingual_grounding.data import DataSettings, load_captions
    from interlingual_grounding.data.batching import Batches, Tokens
    from interlingual_grounding.tokenization import Tokenizer, Vocabulary

    train = load_captions(DataSettings(dataset, languages, image_features="inception_v3")).train
    train = train.select_images(list(range(len(train)))[:image_count])
    rng, units = np.random.default_rng(0), train.store.shape[1]

    def sample_normal(scale: float, *shape: int) -> Any:
        return scale * rng.standard_normal(shape, np.float32)

    tokens, tables, weights = {}, {}, {"alignment": sample_normal(0.04, TEXT_DIM, GROUNDED_DIM)}
    for language in languages:
        raw = Tokens.from_captions(train, Tokenizer(Vocabulary([], language)))
        lower = np.unique([word.lower() for word in raw.words], return_inverse=True)[1]
        tokens[language] = raw.map_ids(lower.astype(np.int32) + 1)
        tables[language] = sample_normal(0.3, lower.max() + 1, TEXT_DIM)
        weights[f"{language}.kernel"] = sample_normal(0.015, GROUNDED_DIM, 4 * units)
        weights[f"{language}.recurrent_kernel"] = sample_normal(0.011, units, 4 * units)
        weights[f"{language}.bias"] = np.float32([0, 1, 0, 0]).repeat(units)
    return Batches(train, tokens, BATCH_SIZE, 0), tables, weights


def _time_epoch(batches: Any, run_step: Any, repeats: int = 1) -> tuple[float, float]:
    """Return the median seconds of `repeats` passes over one epoch's batches, and the mean loss of the last pass."""
    run_step(*next(batches.iterate_epoch(0)))
    prepared_batches = list(batches.iterate_epoch(1))
    seconds, losses = time_job(lambda: [float(run_step(*batch)) for batch in prepared_batches], repeats)
    return seconds, float(np.mean(losses[:-1] or losses))  # the last batch is short


def _trim_padding(ids: dict[str, Any], features: Any) -> tuple[dict[str, Any], Any]:
    rows = np.any([tokens[:, 0] > 0 for tokens in ids.values()], axis=0)
    return {language: tokens[rows, : (tokens > 0).sum(1).max()] for language, tokens in ids.items()}, features[rows]


def time_package(
    dataset: str, image_count: int | None, languages: list[str], policy: str, repeats: int = 1
) -> tuple[float, float]:
    from interlingual_grounding.modeling import FusedNadam, GroundingModel

    batches, tables, weights = _create_inputs(dataset, image_count, languages)
    shapes = {language: table.shape for language, table in tables.items()}
    model = GroundingModel(shapes, GROUNDED_DIM, batches.images.store.shape[1], dtype=policy)
    model.set_arrays(weights)
    for language, table in tables.items():
        model.set_text_vectors(language, table)
    model.compile(FusedNadam())
    return _time_epoch(batches, lambda *batch: model.train_on_batch(*batch, return_dict=True)["loss"], repeats)


def time_stock_keras(dataset: str, image_count: int | None, languages: list[str], policy: str) -> tuple[float, float]:
    import warnings

    from interlingual_grounding.modeling import create_frozen_embedding

    import keras  # isort: skip

    warnings.filterwarnings("ignore", message=".*masking")
    batches, tables, weights = _create_inputs(dataset, image_count, languages)
    inputs = {language: keras.Input((None,), dtype="int32", name=language) for language in languages}
    alignment, outputs = keras.layers.Dense(GROUNDED_DIM, use_bias=False, dtype=policy), {}
    for language in languages:
        lstm = keras.layers.LSTM(batches.images.store.shape[1], recurrent_initializer="zeros", dtype=policy)
        outputs[language] = lstm(alignment(create_frozen_embedding(tables[language])(inputs[language])))
        lstm.set_weights([weights[f"{language}.{name}"] for name in ("kernel", "recurrent_kernel", "bias")])
    alignment.set_weights([weights["alignment"]])
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.Nadam(), dict.fromkeys(languages, "mse"))

    def run_step(ids: Any, features: Any) -> Any:
        ids, features = _trim_padding(ids, features)
        return model.train_on_batch(ids, dict.fromkeys(languages, features), return_dict=True)["loss"]

    # A second, smaller shape makes TensorFlow trace for any shape now, outside the timing.
    for rows, steps in ((2, 2), (3, 3)):
        saved = [variable.numpy() for variable in model.trainable_variables]
        run_step(
            {language: np.ones((rows, steps), np.int32) for language in languages},
            batches.images.get_features(slice(rows)),
        )
        for variable, value in zip(model.trainable_variables, saved, strict=True):
            variable.assign(value)
    new_optimizer = keras.optimizers.Nadam()
    new_optimizer.build(model.trainable_variables)
    model.optimizer.set_weights([variable.numpy() for variable in new_optimizer.variables])
    return _time_epoch(batches, run_step)


def time_pytorch(
    dataset: str, image_count: int | None, languages: list[str], policy: str, repeats: int = 1
) -> tuple[float, float]:
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence

    # Explicit casts instead of `torch.autocast`, which runs cuDNN's LSTM in float16 even when given bfloat16.
    device, dtype = "cuda", torch.float32 if policy == "float32" else torch.bfloat16
    torch.set_float32_matmul_precision("high")  # TF32, the default of JAX and of cuDNN's LSTM
    batches, tables, weights = _create_inputs(dataset, image_count, languages)
    weights = {name: torch.tensor(value, device=device) for name, value in weights.items()}
    tables = {
        language: torch.tensor(np.pad(table, [(1, 0), (0, 0)])).to(device, dtype) for language, table in tables.items()
    }
    alignment, lstms, master_weights = weights["alignment"].requires_grad_(), {}, {}
    for language in languages:
        lstm = lstms[language] = torch.nn.LSTM(GROUNDED_DIM, batches.images.store.shape[1], device=device, dtype=dtype)
        kernel, recurrent, bias = (weights[f"{language}.{name}"] for name in ("kernel", "recurrent_kernel", "bias"))
        lstm.bias_hh_l0.requires_grad_(False).zero_()
        for parameter, value in zip(lstm.parameters(), (kernel.T, recurrent.T, bias), strict=False):
            parameter.detach().copy_(value)
            master_weights[parameter] = parameter.detach() if dtype == torch.float32 else value.contiguous()
    # `momentum_decay=1` gives Keras's schedule.
    optimizer = torch.optim.NAdam([alignment, *master_weights.values()], 1e-3, eps=1e-7, momentum_decay=1)

    def run_step(ids: Any, features: Any) -> Any:
        # A copy to the device synchronizes with it, so all copies come before the first kernel.
        target, inputs, loss = torch.from_numpy(features).to(device), {}, 0
        for language, tokens in ids.items():
            lengths = np.count_nonzero(tokens, axis=1)
            rows = np.argsort(-lengths)[: np.count_nonzero(lengths)]
            if len(rows):
                packed = pack_padded_sequence(torch.from_numpy(tokens[rows]), lengths[rows].tolist(), batch_first=True)
                inputs[language] = packed.to(device), torch.from_numpy(rows).to(device)
        for language, (packed, rows) in inputs.items():
            _, (state, _) = lstms[language](packed._replace(data=tables[language][packed.data] @ alignment.to(dtype)))
            loss = loss + torch.nn.functional.mse_loss(state[0].float(), target[rows])
        optimizer.zero_grad()
        loss.backward()
        for parameter, master in master_weights.items():
            if parameter.grad is not None:
                master.grad, parameter.grad = parameter.grad.float(), None
        optimizer.step()
        if dtype != torch.float32:
            for parameter, master in master_weights.items():
                parameter.detach().copy_(master)
        return loss.item()

    return _time_epoch(batches, run_step, repeats)


def detect_gpu() -> tuple[float, bool]:
    import jax
    import torch

    return 0, jax.default_backend() == "gpu" and torch.cuda.is_available()


def print_losses(job: str, peer: str, measured: Result, baseline: Result) -> None:
    check = f"loss {measured.output:.4f} and {baseline.output:.4f}"
    print_row(job, peer, measured, baseline, check, abs(measured.output / baseline.output - 1) < 0.02)


def compare_epochs(options: Any) -> None:
    from interlingual_grounding.hardware import has_cpu_bfloat16

    job = options.dataset, options.images, options.languages

    def print_comparison(precision: str, peer: str, measured: Result, baseline: Result) -> None:
        print_losses(f"An epoch of `paper`, {'-'.join(options.languages)}, {precision}", peer, measured, baseline)

    if options.gpu:
        if not run_in_subprocess(detect_gpu).output:
            raise SystemExit("--gpu needs a GPU that both JAX and PyTorch can use.")
        for policy, precision in (("mixed_bfloat16", "bfloat16"), ("float32", "float32 with TF32 products")):
            measured = run_in_subprocess(time_package, *job, policy, GPU_REPEATS, KERAS_BACKEND="jax")
            baseline = run_in_subprocess(time_pytorch, *job, policy, GPU_REPEATS)
            print_comparison(precision, "packed cuDNN LSTM in PyTorch", measured, baseline)
        return
    baseline = run_in_subprocess(time_stock_keras, *job, "float32")
    for policy in ("float32", "mixed_bfloat16")[: 1 + has_cpu_bfloat16()]:
        measured = run_in_subprocess(time_package, *job, policy)
        print_comparison(policy.removeprefix("mixed_"), "stock Keras in float32", measured, baseline)

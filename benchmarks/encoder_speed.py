"""Sentence vectors against model2vec and SigLIP 2's text tower, and image features against its image tower."""

import tempfile
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from timing import Result, print_row, run_in_subprocess, time_job

SIGLIP = "google/siglip2-base-patch16-224"
TOKENIZER = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"  # has XLM-R's tokenizer
TEXT_TOWER_QUERY_COUNT = 10  # the text tower is timed on this many captions
CHECKED_SENTENCE_COUNT = 100
IMAGE_BATCH_SIZE = 8  # of the image tower
WARM_UP_TEXTS = ["a 1", "b qqqxz"] * 50  # build a model's indexes, without caching any caption's words


def read_captions(options: Any) -> dict[str, list[str]]:
    import pyarrow.dataset

    columns = pyarrow.dataset.dataset(options.dataset).to_table(["en", "de", "ar"]).to_pydict()
    return {language: [text for row in rows for text in row][: options.captions] for language, rows in columns.items()}


def _load_model2vec(name: str | None) -> Any:
    """Load the model `name`, or build a random one: only the tokenizer and the dimension affect its speed."""
    from model2vec import StaticModel
    from tokenizers import Tokenizer

    if name:
        return StaticModel.from_pretrained(name)
    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    vectors = np.random.default_rng(0).random((tokenizer.get_vocab_size(), 256), np.float32)
    return StaticModel(vectors, tokenizer, normalize=True)


def time_sentences(
    source: Any, captions: dict[str, list[str]], is_single: bool, space: str | None
) -> tuple[float, Any]:
    """Time every language's captions with an empty word cache, and again. A `space` of None selects model2vec.

    Returns both durations by language, per sentence with `is_single`, and the first vectors.
    """
    import interlingual_grounding as ig

    model, outputs = _load_model2vec(source) if space is None else ig.load(source), {}

    def encode_texts(texts: list[str], arguments: Any) -> None:
        for batch in texts if is_single else [texts]:
            model.encode(batch, *arguments)

    for language, texts in captions.items():
        arguments = () if space is None else (language, "nan", space)
        model.encode(WARM_UP_TEXTS, *arguments)
        job = partial(encode_texts, texts, arguments)
        durations = [time_job(job)[0] / (len(texts) if is_single else 1) for _ in range(2)]
        outputs[language] = *durations, model.encode(texts[:CHECKED_SENTENCE_COUNT], *arguments)
    return 0, outputs


def _select_first_pass(result: Result, language: str) -> Result:
    return Result(result.output[language][0], result.output[language][2], result.peak_mb)


def _have_unit_rows(*results: Result) -> bool:
    return all(np.allclose(np.linalg.norm(result.output, axis=1), 1, atol=1e-3) for result in results)


def compare_sentences(options: Any) -> None:
    captions = read_captions(options)
    for is_single, mode in ((False, "at once"), (True, "one at a time, per sentence")):
        baseline = run_in_subprocess(time_sentences, options.model2vec, captions, is_single, None)
        for space in ("image",) if is_single else ("image", "text"):
            package = run_in_subprocess(time_sentences, options.model, captions, is_single, space)
            for language, texts in captions.items():
                job = f"Sentences into the {space} space, {language}, {len(texts):,} {mode}"
                check = (
                    f"unit vectors; {baseline.output[language][1] / package.output[language][1]:.2f}x with cached words"
                )
                first_passes = _select_first_pass(package, language), _select_first_pass(baseline, language)
                print_row(job, "model2vec", *first_passes, check, _have_unit_rows(*first_passes))


def _load_tower(model_class: Any, precision: str) -> Any:
    from transformers import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()  # otherwise it lists the other tower's weights as unused
    return model_class.from_pretrained(SIGLIP, dtype=precision).eval()


def time_text_tower(captions: list[str], precision: str) -> tuple[float, Any]:
    import torch
    import transformers

    tower = _load_tower(transformers.SiglipTextModel, precision)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SIGLIP)

    @torch.inference_mode()
    def encode_text(text: str) -> Any:
        # The tower attends to its padding, so it needs all 64 positions.
        inputs = tokenizer(text.lower(), padding="max_length", truncation=True, max_length=64, return_tensors="pt")
        return tower(inputs["input_ids"]).pooler_output

    encode_text(WARM_UP_TEXTS[0])
    seconds, vectors = time_job(lambda: torch.cat([encode_text(text) for text in captions]))
    return seconds / len(captions), vectors.float().numpy()


def _select_precision() -> str:
    """Select the faster precision. PyTorch emulates bfloat16 on a CPU without it, which is slower than float32."""
    from interlingual_grounding.hardware import has_cpu_bfloat16

    return "bfloat16" if has_cpu_bfloat16() else "float32"


def compare_image_queries(options: Any) -> None:
    from interlingual_grounding.vectors.linalg import l2_normalize

    captions, precision = read_captions(options)["en"], _select_precision()
    package = _select_first_pass(
        run_in_subprocess(time_sentences, options.model, {"en": captions}, True, "image"), "en"
    )
    step = CHECKED_SENTENCE_COUNT // TEXT_TOWER_QUERY_COUNT  # so that the captions describe different images
    baseline = run_in_subprocess(time_text_tower, captions[:CHECKED_SENTENCE_COUNT:step], precision)
    cosines = package.output[::step] @ l2_normalize(baseline.output - baseline.output.mean(0)).T
    match_count = int(np.sum(cosines.argmax(1) == np.arange(len(cosines))))
    check = f"{match_count} of {len(cosines)} nearest to the tower's vector", match_count >= 0.8 * len(cosines)
    print_row("A query into the image space", f"SigLIP 2's text tower, {precision}", package, baseline, *check)


def time_feature_extraction(image_paths: list[Path]) -> tuple[float, Any]:
    from interlingual_grounding.images.encoders import get_image_encoder
    from interlingual_grounding.images.features import extract_features

    encoder = get_image_encoder("siglip2_base")
    encoder([np.zeros((encoder.size, encoder.size, 3))])  # warm-up
    seconds, features = time_job(lambda: extract_features(image_paths, encoder))
    return seconds, np.array(features, np.float32)


def time_image_tower(image_paths: list[Path], precision: str) -> tuple[float, Any]:
    import torch
    import transformers
    from PIL import Image

    tower = _load_tower(transformers.SiglipVisionModel, precision)
    processor = transformers.AutoImageProcessor.from_pretrained(SIGLIP)

    @torch.inference_mode()
    def encode_batch(paths: tuple[Path, ...]) -> Any:
        pixels = processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")["pixel_values"]
        return tower(pixels.to(tower.dtype)).pooler_output.float().numpy()

    batches = list(batched(image_paths, IMAGE_BATCH_SIZE, strict=False))
    encode_batch(batches[0])  # warm-up
    return time_job(lambda: np.concatenate([encode_batch(batch) for batch in batches]))


def compare_features(options: Any) -> None:
    from interlingual_grounding.vectors.linalg import l2_normalize

    image_paths = sorted(Path(options.image_directory).rglob("*.jpg"))[: options.photo_count]
    precision = _select_precision()
    with tempfile.TemporaryDirectory() as cache_directory:
        package = run_in_subprocess(time_feature_extraction, image_paths, INTERLINGUAL_GROUNDING_CACHE=cache_directory)
    baseline = run_in_subprocess(time_image_tower, image_paths, precision)
    min_cosine = float(np.sum(l2_normalize(package.output) * l2_normalize(baseline.output), 1).min())
    job, baseline_name = f"Features of {len(image_paths)} JPEG files", f"SigLIP 2 in transformers, {precision}"
    print_row(job, baseline_name, package, baseline, f"worst cosine {min_cosine:.5f}", min_cosine > 0.99)

"""Time jobs on generated inputs, at full size and at a tenth of it, and the whole evaluation suite.

python benchmarks/scale.py [coco] [glove] [photos] [suite]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import Result, run_in_subprocess, time_job
from vector_speed import generate_table

FEATURES = {"contrastive": ("siglip2_base", 768), "paper": ("inception_v3", 2048)}  # column and dimension, by recipe
IMAGES_PER_SHARD = 5900  # in one Parquet file


def write_coco(directory: Path, image_count: int, recipe: str) -> tuple[float, None]:
    """Write random features, and five captions per language of about eleven words that follow Zipf's law."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    import interlingual_grounding as ig

    rng, tables = np.random.default_rng(0), ig.load("en-de-ar").text
    feature_column, feature_dim = FEATURES[recipe]

    def generate_captions(words: list[str], row_count: int) -> list[list[str]]:
        lengths = 6 + rng.negative_binomial(4, 0.45, 5 * row_count)
        token_ids = np.split((40_000 ** rng.random(lengths.sum())).astype(int) - 1, np.cumsum(lengths)[:-1])
        texts = [" ".join(map(words.__getitem__, caption.tolist())) + "." for caption in token_ids]
        return [texts[start : start + 5] for start in range(0, len(texts), 5)]

    (directory / "data").mkdir()
    for shard_index, start in enumerate(range(0, image_count, IMAGES_PER_SHARD)):
        row_count = min(IMAGES_PER_SHARD, image_count - start)
        features = pa.FixedSizeListArray.from_arrays(rng.random(row_count * feature_dim, np.float32), feature_dim)
        captions = {language: generate_captions(table.words, row_count) for language, table in tables.items()}
        path = directory / "data" / f"train-{shard_index:05}.parquet"
        pq.write_table(pa.table({feature_column: features, **captions}), path, use_dictionary=False)
    return 0, None


def time_training(directory: Path, recipe: str) -> tuple[float, str]:
    """Start `train`, and stop it after six steps, a validation and a save."""
    start_time, step_times = time.perf_counter(), []
    import interlingual_grounding as ig
    import interlingual_grounding.modeling  # imports Keras without TensorFlow's start-up notices

    import keras  # isort: skip

    class StopAfterSixSteps(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            step_times.append(time.perf_counter() - start_time)
            self.model.stop_training = len(step_times) >= 6

    ig.train(directory / "data", output=directory / "run", recipe=recipe, callbacks=[StopAfterSixSteps()])
    return step_times[0], f"until the first step; then {np.median(np.diff(step_times[1:])):.2f} s per step"


def time_glove_job(job: str, directory: Path, word_count: int) -> tuple[float, None]:
    import interlingual_grounding as ig

    glove_path, model_directory = directory / "glove.txt", directory / "model"

    def save_grounded_model() -> None:
        alignment = np.random.default_rng(0).normal(size=(300, 1024))
        ig.GroundedVectors({"en": ig.read_vectors(glove_path)}, alignment).save_pretrained(model_directory)

    jobs = {
        "generate": lambda: generate_table(word_count).export(glove_path, "glove"),
        "read": lambda: ig.read_vectors(glove_path),
        "read, ground and save": save_grounded_model,
        "load and query": lambda: ig.load(model_directory)["en"].most_similar("word7"),
        "load and export": lambda: ig.load(model_directory)["en"].export(directory / "out.bin", "word2vec-binary"),
    }
    return time_job(jobs[job])[0], None


def index_generated_images(directory: Path, image_count: int) -> tuple[float, None]:
    """Write distinct one-pixel images, and search them once with a mock encoder, which caches random features."""
    from unittest import mock

    from PIL import Image

    import interlingual_grounding as ig
    from interlingual_grounding.images.encoders import ImageEncoder

    rng = np.random.default_rng(0)

    def generate_features(_: Any, images: Any) -> Any:
        return rng.standard_normal((len(images), FEATURES["contrastive"][1])).astype(np.float16)

    directory.mkdir()
    for index in range(image_count):
        Image.new("RGB", (1, 1), index).save(directory / f"{index}.png")
    with mock.patch.object(ImageEncoder, "__call__", generate_features):
        ig.load("en-de-ar").search("a cat", directory, "en")
    return 0, None


def time_command(*arguments: Any, **environment: str) -> Result:
    """Run the command line in a new interpreter, whose start-up counts too."""
    script = (
        "import sys; from interlingual_grounding.cli import main; status = main(); "
        "from timing import read_peak_mb; print(read_peak_mb(), 'keras' in sys.modules); sys.exit(status)"
    )
    command, directory = [sys.executable, "-c", script, *arguments], Path(__file__).parent
    seconds, output = time_job(
        lambda: subprocess.check_output(command, env=os.environ | environment, cwd=directory, text=True)
    )
    peak_mb, has_keras = output.split()[-2:]
    return Result(seconds, f"Keras imported: {has_keras}", float(peak_mb))


def time_evaluation() -> tuple[float, str]:
    import interlingual_grounding as ig

    seconds, report = time_job(lambda: ig.evaluate("en-de-ar"))
    missing_count = sum(row.missing is not None for row in report.rows)
    return seconds, f"{len(report.rows)} rows, {missing_count} missing, Keras imported: {'keras' in sys.modules}"


def print_result(name: str, result: Result, note: str = "") -> None:
    print(f"| {name} | {result.seconds:.1f} | {result.peak_mb:.0f} | {note or result.output} |", flush=True)


def measure_coco(directory: Path, image_count: int) -> None:
    for recipe in FEATURES:
        with tempfile.TemporaryDirectory(dir=directory) as dataset:
            run_in_subprocess(write_coco, Path(dataset), image_count, recipe)
            print_result(
                f"Train `{recipe}`, {image_count:,} images", run_in_subprocess(time_training, Path(dataset), recipe)
            )


def measure_glove(directory: Path, word_count: int) -> None:
    run_in_subprocess(time_glove_job, "generate", directory, word_count)
    for job in ("read", "read, ground and save", "load and query", "load and export"):
        result, table_mb = run_in_subprocess(time_glove_job, job, directory, word_count), word_count * 300 * 4 / 1e6
        print_result(f"{word_count:,} x 300: {job}", result, f"{result.peak_mb / table_mb:.2f} times the table")


def measure_search(directory: Path, image_count: int) -> None:
    environment = {"INTERLINGUAL_GROUNDING_CACHE": str(directory / "cache")}
    run_in_subprocess(index_generated_images, directory / "images", image_count, **environment)
    result = time_command("search", "a dog on the beach", directory / "images", "--language", "en", **environment)
    print_result(f"A second `search`, {image_count:,} images", result)


JOBS = {  # the function and the full input size
    "coco": (measure_coco, 118_000),
    "glove": (measure_glove, 2_200_000),
    "photos": (measure_search, 100_000),
}

if __name__ == "__main__":
    selected_jobs = sys.argv[1:] or [*JOBS, "suite"]
    print("| Job | Seconds | Peak, MB | |\n|---|---|---|---|")
    for job_name, (measure_job, full_size) in JOBS.items():
        for size in (full_size // 10, full_size) if job_name in selected_jobs else ():
            with tempfile.TemporaryDirectory() as temporary_directory:
                measure_job(Path(temporary_directory), size)
    if "suite" in selected_jobs:
        print_result("Evaluate `en-de-ar` with both controls", run_in_subprocess(time_evaluation))

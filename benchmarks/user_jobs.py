"""Measure the guides' figures on real data: fine-tuning, a word list, pre-alignment and a new language.

python benchmarks/user_jobs.py DATASET IMAGE_DIRECTORY [theme] [photos] [workbook] [rotation] [french]
"""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.dataset
import pyarrow.parquet as pq
from timing import time_job

import interlingual_grounding as ig
from interlingual_grounding.cli import main
from interlingual_grounding.data import DataSettings, load_captions
from interlingual_grounding.evaluation import Report
from interlingual_grounding.trainer.initial_state import prealign_tables
from interlingual_grounding.vectors.linalg import create_random_rotation

RECALL_METRIC = "caption to image r@10"  # the retrieval score that the guides report


def run_command(*arguments: object) -> None:
    if main([str(argument) for argument in arguments]):
        raise SystemExit(1)


def measure_new_domain(dataset: str, _: str, directory: Path) -> None:
    """Train the presets' recipe on all images without dogs, then fine-tune on 500 with dogs."""
    table = pyarrow.dataset.dataset(dataset).to_table(["en", "de", "ar", "siglip2_base"])
    dog_pattern = re.compile(r"\b(dogs?|pupp\w+)\b", re.IGNORECASE)
    has_dog = np.array([bool(dog_pattern.search(" ".join(captions))) for captions in table["en"].to_pylist()])
    models, dog_dataset = {"base": directory / "base", "tuned": directory / "tuned"}, directory / "dogs"
    dog_dataset.mkdir()
    pq.write_table(table.filter(~has_dog), directory / "others.parquet")
    for split, rows in (("train", slice(400)), ("validation", slice(400, 500)), ("test", slice(500, 1000))):
        pq.write_table(table.filter(has_dog)[rows], dog_dataset / f"{split}.parquet")
    ig.train(directory / "others.parquet", output=models["base"])
    run_command("train", "--from", models["base"], "--dataset", dog_dataset, "--output", models["tuned"])
    report = ig.evaluate(models, tasks=[], dataset=dog_dataset, validation_split="test")
    print(Report([row for row in report.rows if row.metric == RECALL_METRIC]).to_markdown())


def measure_image_directory(_: str, image_directory: str, directory: Path) -> None:
    """Fine-tune the preset on a directory of images, and train on them from scratch."""
    tuned, from_scratch = directory / "tuned", directory / "scratch"
    run_command("train", "--from", "en-de-ar", "--dataset", image_directory, "--output", tuned)
    query = "Ein Hund springt ins Wasser"
    run_command("search", query, image_directory, "--model", tuned, "--language", "de", "--topn", 3)
    ig.train(image_directory, output=from_scratch)
    report = ig.evaluate({"preset": "en-de-ar", "scratch": from_scratch}, tasks=["similarity"], controls=False)
    print(Report([row for row in report.rows if row.name == "mean"]).to_markdown())


def measure_workbook(_: str, __: str, directory: Path) -> None:
    """Embed 3,000 German words, a tenth of them out-of-vocabulary compounds, from a cold start."""
    words = [word.capitalize() for word in ig.load("de")["de"].words[500:90_000:30][:2700]]
    workbook = openpyxl.Workbook()
    for cell in ["Wort", *words, *(word + "geschichte" for word in words[:300])]:
        workbook.active.append([cell])
    workbook.save(directory / "words.xlsx")
    command = [sys.executable, "-m", "interlingual_grounding", "embed", "words.xlsx", "--language", "de"]
    for options in ("--output out.csv", "--output out.xlsx", "--output all.csv --text --shift --density"):
        seconds = time_job(partial(subprocess.run, command + options.split(), cwd=directory, check=True))[0]
        print(f"{options} {seconds:.1f} s")


def measure_prealignment(dataset: str, _: str, __: Path) -> None:
    """Rotate the German table at random, and pre-align it to the English one without a dictionary."""
    original = dict(ig.load("en-de").text)
    dim = original["de"].vector_size
    german = ig.WordVectors(original["de"].words, original["de"].vectors @ create_random_rotation(dim, 1), "de")
    rotated = original | {"de": german}
    captions = load_captions(DataSettings(dataset, ["en", "de"])).train
    prealigned = {method: prealign_tables(rotated, captions, method) for method in ("identical", "images")}
    for name, tables in {"original": original, "rotated": rotated, **prealigned}.items():
        report = ig.evaluate(ig.GroundedVectors(tables, np.eye(dim)), tasks=["translation"], controls=False)
        print(f"{name}: de-en P@1 by CSLS {report.score('translation', 'de-en', 'muse-test').score:.1f}")


def measure_new_language(dataset: str, _: str, directory: Path) -> None:
    """Distill French, and train it together with German."""
    table, model = directory / "fr.safetensors", directory / "de-fr"
    run_command("distill", "--language", "fr", "--size", 20_000, "--output", table)
    run_command("train", "--dataset", dataset, "--languages", "de", "fr", "--vectors", f"fr={table}", "--output", model)
    run_command("translate", "chien", "--model", model, "--source", "fr", "--target", "de", "--topn", 3)
    report = ig.evaluate(model, tasks=[], dataset=dataset, validation_split="test")
    print({row.language: row.score for row in report.rows if row.metric == RECALL_METRIC})


JOBS = {
    "theme": measure_new_domain,
    "photos": measure_image_directory,
    "workbook": measure_workbook,
    "rotation": measure_prealignment,
    "french": measure_new_language,
}

if __name__ == "__main__":
    for job_name in sys.argv[3:] or JOBS:
        print(f"\n## {JOBS[job_name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            JOBS[job_name](sys.argv[1], sys.argv[2], Path(temporary_directory))

"""Rebuild the seven presets and their cards, in an editable install. See docs/presets.md.

python training/build_presets.py INPUTS FLICKR8K [--work DIRECTORY]
"""

import argparse
import hashlib
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import msgspec
import numpy as np
from caption_dataset import FEATURE_COLUMN, build_caption_dataset
from stages import StageCache, compute_source_digest
from tables import TableBuilder

import interlingual_grounding as ig
from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.immutable import Array
from interlingual_grounding.pretrained.loading import PRESET_DIRECTORY
from interlingual_grounding.pretrained.manifest import DATA_FILE_PATTERN
from interlingual_grounding.pretrained.model_card import render_model_card
from interlingual_grounding.pretrained.provenance import LOCAL_DATASET
from interlingual_grounding.pretrained.saving import write_files
from interlingual_grounding.pretrained.visual_embeddings import VisualEmbeddings
from interlingual_grounding.progress import set_verbosity
from interlingual_grounding.vectors.linalg import compute_norms
from interlingual_grounding.vectors.matrices import QuantizedRows

TRAINING_DIRECTORY = Path(__file__).parent
PRESET_SETTINGS = tomllib.loads((TRAINING_DIRECTORY / "presets.toml").read_text(encoding="utf-8"))


def round_weights(weights: Array) -> Array:
    """Round to float16 with bfloat16's eight significant bits, which the wheel's compression shrinks by a third."""
    mantissas, exponents = np.frexp(weights)
    return np.ldexp(np.round(mantissas * 256) / 256, exponents).astype(np.float16)


def prune_deltas(table: VisualEmbeddings, max_count: int) -> VisualEmbeddings:
    """Keep only the largest deltas from training, quantized to four bits per value."""
    assert table.deltas is not None
    deltas = table.deltas.to_array()
    largest = np.sort(np.argsort(-compute_norms(deltas))[:max_count])
    return replace(table, delta_rows=table.delta_rows[largest], deltas=QuantizedRows.fit(deltas[largest]))


def verify_checksums(directory: Path, expected_checksums: Mapping[str, str]) -> dict[str, str]:
    """Return the SHA-256 of every file in `directory`, and stop if one of `expected_checksums` differs."""
    paths = sorted(filter(Path.is_file, directory.iterdir()))
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    for name, expected in expected_checksums.items():
        if (checksum := checksums.get(name, "no file")) != expected:
            raise SystemExit(f"{directory / name} has the wrong SHA-256. Expected: {expected}. Received: {checksum}.")
    return checksums


def train_preset(
    name: str, dataset: datasets.Dataset, tables: ig.GroundedVectors, output: Path, settings: Mapping[str, Any]
) -> ig.GroundedVectors:
    """Train and compress one preset, and record what it learned from. `settings` is the contents of presets.toml."""
    languages, card = name.split("-"), settings["card"]
    options = {"languages": languages, "image_features": FEATURE_COLUMN, **settings["train"]}
    trained = ig.train(dataset, output=output, initial_embeddings=tables, overwrite=True, **options)
    model = replace(
        trained,
        # Further training reads these from the config, and real images need the defaults. The card has the values used.
        config=msgspec.structs.replace(trained.config, temperature=ig.Recipe().temperature, pull=ig.Recipe().pull),
        encoders={path: round_weights(weights) for path, weights in trained.encoders.items()},
        looks={key: prune_deltas(table, settings["max_visual_deltas"]) for key, table in trained.looks.items()},
    )
    model.info["dataset"] |= {"name": card["dataset"], "is_public": True}
    model.info |= {
        "license": card["license"],
        "notes": [*(card["captions"][language] for language in languages), *card["notes"]],
        "terms": [*card["terms"], *tables.license_terms],
    }
    return model


def score_preset(model: ig.GroundedVectors, flickr8k: str) -> list[dict[str, Any]]:
    """Evaluate a preset for its card."""
    rows = ig.evaluate(model, dataset=flickr8k, validation_split="test").rows
    if missing := [row.name for row in rows if row.missing]:
        raise SystemExit(f"The model cards need every benchmark. Missing: {', '.join(dict.fromkeys(missing))}")
    return [row.to_record() | {"name": re.sub(rf"{LOCAL_DATASET} (\w+)-\w+", r"flickr8k \1", row.name)} for row in rows]


def build_presets(
    names: Sequence[str],
    input_directory: Path,
    work_directory: Path,
    settings: Mapping[str, Any],
    config: DistillConfig,
) -> dict[str, ig.GroundedVectors]:
    """Run all stages, from the files in `input_directory` to the trained presets."""
    checksums = verify_checksums(input_directory, settings["lexicon"])
    cache = StageCache(work_directory / "stages", [compute_source_digest(), checksums, settings["languages"]])
    tables = TableBuilder(input_directory, settings, config, cache).build_tables()
    build_dataset = partial(build_caption_dataset, input_directory, tables, settings["coco_photo_count"])
    dataset = cache.run_stage("dataset", (config, settings["coco_photo_count"]), build_dataset)
    return {name: train_preset(name, dataset, tables, work_directory / name, settings) for name in names}


def install_presets(models: Mapping[str, ig.GroundedVectors]) -> None:
    """Replace the package's presets and their cards."""
    referenced_files = set()
    for name, model in models.items():
        referenced_files |= set(write_files(model, PRESET_DIRECTORY, {}, f"{name}.json").list_names())
        card_path = TRAINING_DIRECTORY.parent / "hub_cards" / f"{name}.md"
        card_path.write_text(render_model_card(model, name), encoding="utf-8")
    for path in PRESET_DIRECTORY.iterdir():
        if DATA_FILE_PATTERN.fullmatch(path.name) and path.name not in referenced_files:
            path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="the directory with the files that docs/presets.md lists")
    parser.add_argument("flickr8k", help="a dataset whose test split is scored for the cards; nothing is fitted to it")
    parser.add_argument("--work", type=Path, default=Path("runs/presets"), help="the directory for cached stages")
    options, config = parser.parse_args(), DistillConfig()
    config = replace(config, text=replace(config.text, anchor_count=PRESET_SETTINGS["anchor_count"]))
    with set_verbosity(1):
        models = build_presets(ig.PRESETS, options.inputs, options.work, PRESET_SETTINGS, config)
    for model in models.values():
        model.info["scores"] = score_preset(model, options.flickr8k)
    install_presets(models)


if __name__ == "__main__":
    main()

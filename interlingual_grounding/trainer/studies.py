"""`study`: train, score and tabulate a grid of arms, language combinations and seeds from one TOML file."""

import sys
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation import Report, Row, evaluate_published_sets
from ..evaluation.study_tables import format_study_tables
from ..files import StrPath, compute_digest, lock_directory, write_json, write_text
from ..pretrained import GroundedVectors, load
from ..pretrained.manifest import CONFIG_FILE
from ..progress import logger, set_verbosity
from ..spreadsheets import read_text
from ..tokenization import split_languages
from ..vectors import WordVectors
from ..vectors.tensors import map_tensors, save_tensors
from . import run_directory
from .initial_state import load_default_preset, open_table
from .recipes import RECIPES
from .run_directory import hash_argument, hash_model
from .training import train

STUDY_FILE, SCORES_FILE = "study.json", "scores.safetensors"
_INPUTS_DIGEST_FILE = ".study-run"  # in the directory of a finished run
_TABLE_ARGUMENTS = ("vectors", "vector_limit", "prealign", "base", "add_words", "initial_embeddings")
Results = dict[tuple[str, str], list[list[Row]]]  # by arm and combination, the scores of every seed


@dataclass(frozen=True)
class Study:
    """The content of a study's file. `train` and every arm contain arguments of `train`; see docs/research.md."""

    combinations: list[str]
    seeds: list[int] = field(default_factory=lambda: [0])
    tasks: list[str] = field(default_factory=lambda: ["similarity", "categorization"])
    shuffled_control: bool = True
    train: dict[str, Any] = field(default_factory=dict)
    arms: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_file(cls, path: StrPath, arms: Mapping[str, Mapping[str, Any]], overrides: Mapping[str, Any]) -> Study:
        try:
            study = cls(**tomllib.loads(read_text(path)))
            merged_arms = {name: {**study.arms.get(name, {}), **arms.get(name, {})} for name in [*study.arms, *arms]}
            study = replace(study, train={**study.train, **overrides}, arms=merged_arms or {"grounded": {}})
            for _, combination, _ in study.grid:
                split_languages(combination)
        except (tomllib.TOMLDecodeError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is not a study: {str(error).removeprefix('Study.__init__() ')}") from None
        if not study.grid or not all(name.replace("-", "").replace("_", "").isalnum() for name in study.arms):
            raise InputError(f"{path} needs combinations, seeds, and arms named with letters, digits and hyphens.")
        return study

    @property
    def all_arms(self) -> dict[str, dict[str, Any]]:
        """The arms, followed by the control: the first arm on shuffled images."""
        name, first = next(iter(self.arms.items()))
        return self.arms | ({f"{name}-shuffled": first | {"shuffle_images": True}} if self.shuffled_control else {})

    @property
    def grid(self) -> list[tuple[str, str, int]]:
        """The arm, the combination and the seed of every run."""
        return [
            (arm, combination, seed)
            for seed, (arm, options) in product(self.seeds, self.all_arms.items())
            for combination in options.get("combinations", self.combinations)
        ]

    def needs_text_controls(self, arm: str) -> bool:
        """Return whether an arm needs text-only controls: the first does, and so does any arm with other tables."""
        options, first = self.all_arms[arm], next(iter(self.arms))
        return arm == first or any(options.get(key) != self.arms[first].get(key) for key in _TABLE_ARGUMENTS)


def _evaluate_cached(model: GroundedVectors, path: Path, tasks: list[str], controls: bool) -> list[Row]:
    """Return a run's scores with their bootstrap replicates. They are cached in `path`, unless a set was missing."""
    key = [model.info["run"], tasks, controls]
    if path.exists() and (cached := map_tensors(path))[1]["key"] == key:
        arrays, records = cached[0], enumerate(cached[1]["rows"])
        return [Row(**row, statistics=(arrays.get(f"{index}.0"), arrays.get(f"{index}.1"))) for index, row in records]
    rows = evaluate_published_sets({"run": model}, tasks, controls)
    if not any(row.missing for row in rows):
        arrays = {
            f"{row_index}.{index}": values
            for row_index, row in enumerate(rows)
            for index, values in enumerate(row.statistics)
            if values is not None
        }
        save_tensors(path, arrays, {"key": key, "rows": [row.to_dict() for row in rows]})
    return rows


def _hash_inputs(options: Mapping[str, Any], languages: list[str]) -> str:
    """Hash everything that a run depends on, as far as that is possible without reading its data."""
    dictionaries = [str(options.get("prealign", "-")).replace("{language}", language) for language in languages]
    sources = [options.get("dataset", "-"), *options.get("vectors", {}).values(), *dictionaries]
    paths = [Path(str(source).partition("::")[0]).expanduser() for source in sources]
    times = [max(file.stat().st_mtime_ns for file in (path, *path.rglob("*"))) for path in paths if path.exists()]
    models = [load(options["initial_embeddings"]) if "initial_embeddings" in options else load_default_preset()]
    if "base" in options:
        models.append(load(options["base"], revision=options.get("base_revision")))
    defaults = [run_directory.METHOD_VERSION, *map(vars, RECIPES.values())]
    arguments = hash_argument({name: value for name, value in options.items() if name != "callbacks"})
    return compute_digest(defaults, arguments, times, list(map(hash_model, models)))


def _train_run(
    options: dict[str, Any], combination: str, seed: int, output: Path, open_cached_table: Callable[..., WordVectors]
) -> GroundedVectors:
    """Train one run of the grid. A finished one is loaded without reading its data, which for COCO takes minutes."""
    languages = split_languages(combination)
    options.pop("combinations", None)
    if options.pop("require_languages", False):
        options["require"] = languages
    if isinstance(encoders := options.get("encoder"), Mapping):
        options["encoder"] = {language: layer for language, layer in encoders.items() if language in languages}
    digest, digest_path = _hash_inputs(options, languages), output / _INPUTS_DIGEST_FILE
    if digest_path.exists() and digest_path.read_text() == digest and (output / CONFIG_FILE).exists():
        return load(output)
    sources, limit = options.pop("vectors", {}), options.pop("vector_limit", None)
    vectors = {key: open_cached_table(source, key, limit) for key, source in sources.items() if key in languages}
    model = train(output=output, languages=languages, vectors=vectors, seed=seed, **options)
    write_text(digest_path, digest)
    if "keras" in sys.modules:
        sys.modules["keras"].backend.clear_session()
    return model


def _run_grid(plan: Study, output: Path) -> tuple[Results, dict[str, GroundedVectors]]:
    """Train and score every run. Return the scores, and by combination the first arm's model of the first seed."""
    results: Results = {}
    models, grid, open_cached_table = {}, plan.grid, cache(open_table)
    for index, (arm, combination, seed) in enumerate(grid, 1):
        logger.info(f"Run {index} of {len(grid)}: {arm}, {combination}, seed {seed}")
        options, directory = plan.train | plan.all_arms[arm], output / "runs" / arm / combination / f"seed-{seed}"
        unshuffled = output / "runs" / arm.removesuffix("-shuffled") / combination / directory.name
        if arm.endswith("-shuffled") and (unshuffled / CONFIG_FILE).exists():
            options["epochs"] = load(unshuffled).info["best_epoch"] or 1  # the control trains for equally long
        model = _train_run(options, combination, seed, directory, open_cached_table)
        controls = seed == plan.seeds[0] and plan.needs_text_controls(arm)
        rows = _evaluate_cached(model, directory / SCORES_FILE, plan.tasks, controls)
        results.setdefault((arm, combination), []).append(rows)
        if (arm, seed) == (grid[0][0], grid[0][2]):
            model.info["scores"] = [row.to_record() for row in rows] + model.info["scores"]
            model.save_pretrained(output / "models" / combination)
            models[combination] = model
    return results, models


def study(
    config: StrPath,
    output: StrPath,
    *,
    arms: Mapping[str, Mapping[str, Any]] | None = None,
    verbose: int = 1,
    **overrides: Any,
) -> Path:
    """Run a study, or resume it.

    Args:
        config: The study's TOML file.
        output: The directory for `runs/`, `tables.md`, `tables.tex`, `scores.csv`, `scores.png` and `models/`, which
            gets the first arm's first seed for every combination, with its scores on its card.
        arms: Arguments of `train` by arm, merged into the file's. They may be Keras objects, such as a `loss`.
        verbose: 0 hides the progress bars and all messages except warnings.
        overrides: Arguments of `train` that replace those in the file's `[train]`. They may be Keras objects too.

    Returns:
        The path of `tables.md`.
    """
    from ..evaluation.plots import plot_curves, plot_scores

    overrides = {name: value for name, value in overrides.items() if value is not None}
    plan, output = Study.from_file(config, arms or {}, overrides), Path(output).expanduser()
    if not (output / STUDY_FILE).exists() and any(output.glob("[!.]*")):
        raise InputError(f"{output} is not empty, and contains no study. Choose another `output`.")
    with set_verbosity(verbose), lock_directory(output, "study"):
        write_json(output / STUDY_FILE, {"runs": ["/".join(map(str, run)) for run in plan.grid]})
        results, models = _run_grid(plan, output)
        markdown, rows = format_study_tables(results)
        if not rows:
            raise InputError(f"The runs are in {output}, but no benchmark has their languages. Use `evaluate` on them.")
        write_text(output / "scores.csv", Report(rows).to_csv())
        plot_scores(Report([row for row in rows if row.name == "mean"] or rows), output / "scores.png")
        plot_curves(models, output / "curves.png")
        write_text(output / "tables.tex", format_study_tables(results, format="latex")[0])
        write_text(output / "tables.md", markdown)
    return output / "tables.md"

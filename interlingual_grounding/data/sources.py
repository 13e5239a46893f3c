"""Open a dataset (on the Hub, on disk, in memory, or the generated demo) as the row groups of its splits."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .. import hub
from ..errors import InputError
from ..files import compute_digest, get_cache_directory, read_json, write_json
from ..pretrained.manifest import CONFIG_FILE, RUN_FILE
from ..pretrained.provenance import DEMO_DATASET
from ..progress import format_size, logger
from ..spreadsheets import get_cell_text
from .caption_directories import list_caption_files, read_caption_directory
from .caption_files import STRUCT_PREFIXES, ReadOptions, convert_column
from .columns import detect_split, find_column
from .row_groups import RowGroup, open_dataset_row_groups, open_parquet_row_groups

type Splits = Mapping[str, Callable[[], list[RowGroup]]]  # lazy, so that an unused split is never opened

# The demo's subjects, verbs and locations, in the languages of `_DEMO_TEMPLATES`.
_DEMO_SLOTS = (
    "dog Hund كلب, bird Vogel طائر, man Mann رجل, boy Junge ولد, lion Löwe أسد, monkey Affe قرد, bear Bär دب, "
    "elephant Elefant فيل",
    "runs läuft يركض, sleeps schläft ينام, jumps springt يقفز, plays spielt يلعب, sits sitzt يجلس, eats isst يأكل",
    "snow Schnee الثلج, garden Garten الحديقة, water Wasser الماء, sand Sand الرمل, grass Gras العشب, "
    "house Haus البيت, field Feld الحقل",
)
_DEMO_TEMPLATES = {
    "en": ("A {0} {1} in the {2}.", "a {0} in the {2}", "The {0} {1}."),
    "de": ("Ein {0} {1} im {2}.", "ein {0} im {2}", "Der {0} {1}."),
    "ar": ("{0} {1} في {2}", "{0} في {2}", "{0} {1}"),
}


def create_demo_table(image_count: int = 600, feature_dim: int = 64) -> pa.Table:
    """Generate the demo dataset. It has no images: a scene's features are the sum of random vectors for its words."""
    rng = np.random.default_rng(0)
    slots = [np.array([entry.split() for entry in slot.split(", ")]) for slot in _DEMO_SLOTS]
    samples = [(slot, rng.integers(len(slot), size=image_count)) for slot in slots]
    features = sum(rng.normal(size=(len(slot), feature_dim))[indices] for slot, indices in samples)
    features = 0.2 * (features + 0.3 * rng.normal(size=(image_count, feature_dim)))
    words = np.stack([slot[indices] for slot, indices in samples], axis=-1)  # (image, language, slot)
    captions = {
        language: [[template.format(*scene) for template in templates] for scene in words[:, index]]
        for index, (language, templates) in enumerate(_DEMO_TEMPLATES.items())
    }
    return pa.table({**captions, "generated": list(features.astype(np.float32))})


@dataclass(frozen=True)
class Source:
    """An opened dataset."""

    name: str  # for messages
    splits: Splits
    commit: str | None = None  # of a Hub dataset
    file_roles: Sequence[str] = ()  # the languages and splits inferred from file names
    skipped: Sequence[str] = ()

    def find_split(self, split: str) -> str | None:
        """Return the split named `split` or an alias of it, as "val" is of "validation"."""
        aliases = [name for name in self.splits if _normalize_split(name) == _normalize_split(split)]
        return split if split in self.splits else next(iter(aliases), None)

    def resolve_splits(self, splits: Sequence[str]) -> list[str]:
        for split in splits:
            if self.find_split(split) is None:
                raise InputError(f"{self.name} has no split {split!r}. Its splits: {', '.join(self.splits)}.")
        return list(dict.fromkeys(filter(None, map(self.find_split, splits))))

    def get_schema(self, split: str) -> pa.Schema:
        """Return the schema of the first rows of `split`."""
        for row_group in filter(len, self.splits[split]()):
            return row_group.schema
        raise InputError(f"{self.name} has no rows in the split {split}.")


def _normalize_split(split: str) -> str:
    return (split.isalpha() and detect_split(split)) or split


def _open_dataset_split(name: str, dataset: Any) -> list[RowGroup]:
    """Open a `datasets.Dataset`, after parsing the structs that a CSV file left as text."""
    tables = dataset.with_format("arrow")
    for column, cell in (tables[:1].to_pylist() or [{}])[0].items():
        if isinstance(cell, str) and cell.startswith(STRUCT_PREFIXES):
            structs = convert_column(tables[column].to_pylist(), column, Path(name))
            dataset = dataset.remove_columns(column).add_column(column, structs)
    return open_dataset_row_groups(dataset)


def _convert_dataset(dataset: Any) -> Splits:
    """Return the splits of a `datasets.Dataset` or `DatasetDict`."""
    import datasets

    splits = dataset if isinstance(dataset, Mapping) and dataset else {"train": dataset}
    for name, split in splits.items():
        if not isinstance(split, datasets.Dataset):
            received = type(split).__name__ + ("" if split is dataset else f" in the split {name!r}")
            raise InputError(
                f"`dataset` must be a path, a Hub id, a datasets.Dataset or a DatasetDict. Received: {received}."
            )
        if split.format["type"] == "custom":
            raise InputError(
                "`dataset` has a transform from with_transform or set_transform, which would be ignored. "
                "Apply it with dataset.map(transform, batched=True) instead."
            )
    return {str(name): partial(_open_dataset_split, str(name), split) for name, split in splits.items()}


def _get_literal_path(directory: Path) -> str:
    """Return `directory`, or a tree of links to its files if `datasets` would take its path for a glob pattern."""
    if not re.search(r"[*?[]|::", str(directory)):
        return str(directory)
    names = sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())
    link_directory = get_cache_directory("links") / compute_digest(str(directory), names)
    for name in names:
        (link_directory / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (link_directory / name).symlink_to(directory / name)
    return str(link_directory)


def _call_datasets(function_name: str, source: str | Path, /, **options: Any) -> Any:
    """Call a function of `datasets` on a directory or a Hub id."""
    import datasets

    datasets.disable_progress_bars()
    try:
        location = _get_literal_path(source) if isinstance(source, Path) else source
        return hub.call_with_retries(str(source), lambda: getattr(datasets, function_name)(location, **options))
    except InputError:
        raise
    except Exception as error:  # `datasets` propagates the errors of every format that it reads
        raise InputError(f"Cannot open the dataset {source}: {error.__cause__ or error}") from None


def _list_data_files(source: str | Path, /, **options: Any) -> dict[str, Any]:
    """Return the files by split, as `datasets` resolves them, and whether they can be read directly as Parquet."""
    builder = _call_datasets("load_dataset_builder", source, **options)
    files = {str(split): list(map(str, paths)) for split, paths in builder.config.data_files.items()}
    is_parquet = builder.name == "parquet" and not (builder.config.filters or builder.config.columns)
    is_archived = any("::" in path for paths in files.values() for path in paths)
    return {"files": files, "is_parquet": is_parquet and not is_archived}


def _open_hub_dataset(name: str, revision: str | None, config: str | None) -> Source:
    from huggingface_hub import HfApi

    # Offline, the revision resolves to the commit that it last resolved to.
    resolve_revision = partial(HfApi().resolve_revision, name, repo_type="dataset", revision=revision)
    commit = str(hub.call_with_retries(name, resolve_revision).resolved)
    directory = get_cache_directory("datasets") / compute_digest(name, commit)
    index_path = directory / f"{compute_digest(config)}.json"
    is_cached = index_path.exists()
    index = read_json(index_path) if is_cached else _list_data_files(name, name=config, revision=commit)
    addresses = [address for paths in index["files"].values() for address in paths]
    splits: Splits
    if index["is_parquet"] and all(address.startswith("hf://") for address in addresses):
        splits = {split: partial(open_parquet_row_groups, paths, directory) for split, paths in index["files"].items()}
    else:
        if not is_cached:
            info = hub.call_with_retries(name, lambda: HfApi().dataset_info(name, revision=commit, files_metadata=True))
            file_names = {address.partition(f"@{commit}/")[2] for address in addresses}
            size = sum(file.size or 0 for file in info.siblings or () if file.rfilename in file_names)
            logger.info(f"{name} is not in Parquet, so all of it is downloaded: {format_size(size)}.")
        splits = _convert_dataset(_call_datasets("load_dataset", name, name=config, revision=commit))
    if not is_cached:
        write_json(index_path, index)
    return Source(name, splits, commit)


def has_caption_files(path: Path) -> bool:
    """Return whether `path` is read as caption files. Otherwise `datasets` reads it, with everything below it."""
    if path.is_file():
        return path.suffix != ".parquet"
    has_arrow_files = any(any(path.glob(pattern)) for pattern in ("*.parquet", "*.arrow", "*/*.parquet", "*/*.arrow"))
    return not has_arrow_files and bool(list_caption_files(path))


def _open_local_dataset(path: Path, config: str | None, languages: Collection[str], options: ReadOptions) -> Source:
    if has_caption_files(path):
        tables, file_roles, skipped = read_caption_directory(path, languages, options)
        splits = {split: list(map(RowGroup.from_table, tables[split])).copy for split in tables}
        return Source(path.name, splits, file_roles=file_roles, skipped=skipped)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        return Source(path.name, _convert_dataset(_call_datasets("load_from_disk", path)))
    if path.is_file():
        files = {"train": [str(path)]}
    elif (index := _list_data_files(path, name=config))["is_parquet"]:
        files = index["files"]
    else:
        return Source(path.name, _convert_dataset(_call_datasets("load_dataset", path, name=config)))
    return Source(path.name, {split: partial(open_parquet_row_groups, paths) for split, paths in files.items()})


def _read_split_labels(row_group: RowGroup, default_split: str) -> list[str]:
    if (column := find_column(row_group.schema.names, ["split"])) is None:
        return [default_split] * len(row_group)
    cells = [get_cell_text(cell) for cell in row_group.read([column])[column].to_pylist()]
    labels = {cell: detect_split(cell) or re.sub(r"\W+", "_", cell) or default_split for cell in set(cells)}
    return [labels[cell] for cell in cells]


def _apply_split_column(source: Source) -> Source:
    """Move the rows of `train`, or of the only split, to the splits that a `split` column assigns."""
    main_split = next(iter(source.splits)) if len(source.splits) == 1 else "train"
    if main_split not in source.splits or (source.commit and len(source.splits) > 1):  # the column would be redundant
        return source
    labeled_groups = [(group, _read_split_labels(group, main_split)) for group in source.splits[main_split]()]
    names = {name for _, labels in labeled_groups for name in labels}
    if len(names) < 2 or not any(map(detect_split, names)):
        return source
    splits = defaultdict(list, {split: list(source.splits[split]()) for split in source.splits if split != main_split})
    for row_group, labels in labeled_groups:
        for name in dict.fromkeys(labels):
            splits[source.find_split(name) or name].append(row_group.filter_rows([label == name for label in labels]))
    return replace(source, splits={split: row_groups.copy for split, row_groups in splits.items()})


def open_source(
    dataset: Any, revision: str | None, config: str | None, languages: Collection[str], options: ReadOptions
) -> Source:
    """Open a Hub id, a path, "demo", or a `datasets` object. `languages` are those that a file name may give."""
    if not isinstance(dataset, str | os.PathLike):
        source = Source("a dataset in memory", _convert_dataset(dataset))
    elif dataset in ("demo", "generated:demo"):
        is_run = any(Path("demo", name).exists() for name in (CONFIG_FILE, RUN_FILE))
        if dataset == "demo" and Path("demo").exists() and not is_run:
            raise InputError("demo is both the generated dataset and a path here. Write ./demo or generated:demo.")
        source = Source(DEMO_DATASET, {"train": lambda: [RowGroup.from_table(create_demo_table())]})
    elif (path := Path(dataset).expanduser()).exists():
        source = _open_local_dataset(path.resolve(), config, languages, options)
    elif hub.is_repo_id(os.fspath(dataset)):
        source = _open_hub_dataset(os.fspath(dataset), revision, config)
    else:
        raise InputError(f"The dataset {dataset} is not a file, a directory, or a Hub id of the form owner/name.")
    return _apply_split_column(replace(source, splits={name: cache(split) for name, split in source.splits.items()}))

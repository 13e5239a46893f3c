"""Pickles that do not depend on internal names, and the migration of those that release 0.4 wrote.

A pickle of that release names internal modules, classes and fields. These modules do not exist, so each is registered
in `sys.modules` as a placeholder whose attributes construct the current classes.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

_PACKAGE = "interlingual_grounding"
# Each old name's replacement, followed for a dataclass by its old fields, in the order of the new constructor.
_RELEASE_0_4_NAMES = {
    "vectors.word_vectors": {"WordVectors": "vectors:WordVectors"},
    "vectors.vocabulary": {"Vocabulary": "tokenization:Vocabulary", "Match": "tokenization:Match"},
    "vectors.word_table": {
        "Origin": "vectors:EmbeddingMetadata",
        "WordTable": "vectors.tables:WordTable vocabulary rows origin",
    },
    "vectors.rows": {
        "DenseRows": "vectors.matrices:DenseRows values",
        "QuantizedRows": "vectors.matrices:QuantizedRows codes levels",
        "ProjectedRows": "vectors.matrices:ProjectedRows base matrix centre",
        "PatchedRows": "vectors.matrices:PatchedRows base patched values",
        "SharedRows": "vectors.matrices:SharedRows base index scales",
        "JoinedRows": "vectors.matrices:JoinedRows left right",
    },
    "pretrained.looks": {
        "Looks": "pretrained.visual_embeddings:VisualEmbeddings start start_visualness look_of changed changes"
    },
}


@dataclass(frozen=True)
class PublicCallable:
    """A callable for `__reduce__` that is pickled as its `name` under the top-level package."""

    name: str

    def __call__(self, *args: Any) -> Any:
        return resolve_name(f"{_PACKAGE}:{self.name}")(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"{_PACKAGE}:{self.name}",)


def _create_dataclass_migration(new_class: type, old_fields: list[str]) -> type:
    class Migration(new_class):
        def __setstate__(self, state: dict[str, Any]) -> None:
            self.__dict__.update(vars(new_class(*(state[name] for name in old_fields))))
            object.__setattr__(self, "__class__", new_class)

    return Migration


def _resolve_old_name(replacements: dict[str, str], name: str) -> Callable[..., Any] | SimpleNamespace:
    if name not in replacements:
        raise AttributeError(name)
    path, *old_fields = replacements[name].split()
    replacement = resolve_name(f"{_PACKAGE}.{path}")
    if name == "WordVectors":  # pickled as a call of its class method `of`
        return SimpleNamespace(of=replacement.from_table)
    return _create_dataclass_migration(replacement, old_fields) if old_fields else replacement


def register_old_modules() -> None:
    for name, replacements in _RELEASE_0_4_NAMES.items():
        module = sys.modules[f"{_PACKAGE}.{name}"] = ModuleType(f"{_PACKAGE}.{name}")
        vars(module)["__getattr__"] = partial(_resolve_old_name, replacements)

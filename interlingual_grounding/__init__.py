"""Visually grounded word vectors for English, German, Arabic and more.

Loading and querying needs NumPy alone. Everything else is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, TrainingStopped, UnknownWordError
from .pickling import register_old_modules
from .pretrained import PRESETS, Config, GroundedVectors, load, load_model
from .vectors import WordVectors, read_vectors
from .version import __version__

if TYPE_CHECKING:
    from .data import prepare
    from .distill import add_language, distill_vectors
    from .evaluation import evaluate
    from .ratings import extend_ratings
    from .stimuli import score_pairs, score_words
    from .trainer import Recipe, study, train
    from .vectors.prealignment import prealign
    from .word_files import score_file

__all__ = [
    "PRESETS",
    "Config",
    "GroundedVectors",
    "InputError",
    "Recipe",
    "TrainingStopped",
    "UnknownWordError",
    "WordVectors",
    "__version__",
    "add_language",
    "distill_vectors",
    "evaluate",
    "extend_ratings",
    "load",
    "load_model",
    "prealign",
    "prepare",
    "read_vectors",
    "score_file",
    "score_pairs",
    "score_words",
    "study",
    "train",
]

_LAZY = {
    "prepare": "data",
    "evaluate": "evaluation",
    "extend_ratings": "ratings",
    **dict.fromkeys(["add_language", "distill_vectors"], "distill"),
    "score_file": "word_files",
    "prealign": "vectors.prealignment",
    **dict.fromkeys(["score_pairs", "score_words"], "stimuli"),
    **dict.fromkeys(["Recipe", "study", "train"], "trainer"),
}

register_old_modules()


def __getattr__(name: str) -> Any:
    if name == "modeling":
        return import_module(".modeling", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_LAZY[name]}", __name__), name)

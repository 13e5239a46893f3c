"""Grounded vectors, their saved format, the presets and model cards."""

from ..tokenization import PRESETS
from .config import Config
from .grounded_vectors import GroundedVectors, load
from .keras_loading import load_model

__all__ = ["PRESETS", "Config", "GroundedVectors", "load", "load_model"]

"""Keras layers, the model and its losses, on `keras.ops`."""

from .backend import FusedNadam, select_precision  # must precede any import of Keras

# isort: split
from .embeddings import Alignment, LookTable
from .encoders import LSTMCaptionEncoder, MeanCaptionEncoder
from .losses import ContrastiveLoss
from .model import GroundingModel
from .text_encoder import TextEncoder
from .text_vectorizer import TextVectorizer, create_frozen_embedding

__all__ = [
    "Alignment",
    "ContrastiveLoss",
    "FusedNadam",
    "GroundingModel",
    "LSTMCaptionEncoder",
    "LookTable",
    "MeanCaptionEncoder",
    "TextEncoder",
    "TextVectorizer",
    "create_frozen_embedding",
    "select_precision",
]

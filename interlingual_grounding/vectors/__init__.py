"""Word vectors: lookup, composition, search and file formats. NumPy only."""

from ..tokenization import Match
from .keyed_vectors import WordVectors
from .reading import read_vectors
from .tables import EmbeddingMetadata

__all__ = ["EmbeddingMetadata", "Match", "WordVectors", "read_vectors"]

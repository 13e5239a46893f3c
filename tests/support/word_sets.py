"""Small vocabularies and files of rated pairs for the evaluation tests."""

import numpy as np

from interlingual_grounding import WordVectors

WORDS = [f"w{i}" for i in range(300)]


def write_random_pairs(path, pair_count=400):
    """Write pairs with random ratings. One word in eleven is not in `WORDS`."""
    rng = np.random.default_rng(0)
    lines = [f"w{a}\tw{b}\t{rng.integers(20) / 2}\n" for a, b in rng.integers(330, size=(pair_count, 2))]
    path.write_text("".join(lines))
    return path


def create_circle_table(degrees_by_word, language="en"):
    """Create two-dimensional unit vectors at these angles."""
    radians = np.radians(list(degrees_by_word.values()))
    return WordVectors(list(degrees_by_word), np.stack([np.cos(radians), np.sin(radians)], axis=1), language)

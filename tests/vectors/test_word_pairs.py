import numpy as np
import pytest
from support.generators import create_random_table


@pytest.mark.parametrize(
    "options", [{}, {"case_insensitive": False}, {"dummy4unknown": True}, {"restrict_vocab": 70, "delimiter": ","}]
)
def test_evaluate_word_pairs_matches_gensim(gensim, tmp_path, options):
    words, rng = [f"{letter}{index}" for letter in "wW" for index in range(50)], np.random.default_rng(0)
    table, baseline = create_random_table(words), gensim.models.KeyedVectors(8)
    baseline.add_vectors(words, table.vectors)
    pairs = [(*rng.choice([*words, "unknown", "absent"], 2), f"{rng.random():.2f}") for _ in range(200)]
    rows = [("word1", "word2", "score"), *(pair for pair in pairs if pair[0].upper() != pair[1].upper())]
    (tmp_path / "pairs").write_text("\n".join(["# rated", *map(options.get("delimiter", "\t").join, rows)]))
    actual, expected = (vectors.evaluate_word_pairs(tmp_path / "pairs", **options) for vectors in (table, baseline))
    assert np.hstack(actual) == pytest.approx(np.hstack(expected), abs=1e-3)

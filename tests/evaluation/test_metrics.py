"""The word-level metrics and their bootstrap intervals."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from support.generators import create_random_table
from support.word_sets import WORDS, create_circle_table, write_random_pairs

import interlingual_grounding as ig
from interlingual_grounding.evaluation import metrics, statistics


def generate_correlated_values(item_count):
    """Return two correlated arrays, the second with many ties."""
    first, noise = np.random.default_rng(0).normal(size=(2, item_count))
    return first, (first + noise).round()


def test_covered_score_and_coverage_match_gensim(gensim, tmp_path):
    table, path = create_random_table(WORDS), write_random_pairs(tmp_path / "pairs.tsv")
    reference = gensim.models.KeyedVectors(8)
    reference.add_vectors(WORDS, table.vectors)
    _, spearman, unknown_percentage = reference.evaluate_word_pairs(path)
    [row] = ig.evaluate(table, pairs=[path]).rows
    expected = (100 * spearman.statistic, 100 - unknown_percentage)
    assert (row.covered_score, row.coverage) == pytest.approx(expected, abs=0.01)
    assert row.score != row.covered_score


def test_cased_table_is_scored_case_sensitively(gensim, tmp_path):
    table = create_circle_table({"essen": 90, "Essen": 0, "Stadt": 10, "Dorf": 30, "Brot": 80}, "de")
    (path := tmp_path / "pairs.tsv").write_text("Essen\tStadt\t9\nEssen\tDorf\t6\nEssen\tBrot\t1\n")
    reference = gensim.models.KeyedVectors(2)
    reference.add_vectors(table.words, table.vectors)
    assert reference.evaluate_word_pairs(path, case_insensitive=False)[1].statistic == 1
    assert ig.evaluate(table, pairs=path).rows[0].covered_score == 100


def test_interval_of_random_vectors_contains_zero(tmp_path):
    [row] = ig.evaluate(create_random_table(WORDS), pairs=write_random_pairs(tmp_path / "pairs.tsv")).rows
    assert -20 < row.low < 0 < row.high < 20


def test_paired_interval_is_narrower_than_unpaired_interval(tmp_path):
    table = create_random_table(WORDS)
    perturbed = ig.WordVectors(WORDS, table.vectors + 0.05 * create_random_table(WORDS, seed=1).vectors)
    first, second = ig.evaluate({"a": table, "b": perturbed}, pairs=[write_random_pairs(tmp_path / "pairs")]).rows
    assert (second.baseline, second.difference) == ("a", pytest.approx(second.score - first.score, abs=1e-3))
    assert second.difference_high - second.difference_low < (second.high - second.low) / 4


def test_spearman_replicates_equal_correlations_of_resamples():
    first, second = np.random.default_rng(0).integers(9, size=(2, 40)).astype(float)
    resamples = statistics.get_resample_counts(40).T[:20]
    expected = [spearmanr(first.repeat(counts), second.repeat(counts)).statistic for counts in resamples]
    np.testing.assert_allclose(statistics.bootstrap_spearman(first, second)[:20], expected, atol=1e-5)


@pytest.mark.parametrize("values", [[], [1.0], [2.0, 2.0]])
def test_undefined_spearman_has_no_interval(values):
    statistic = statistics.bootstrap_spearman(np.array(values), np.arange(len(values)))
    assert statistics.summarize_as_percentages(statistic) == (None, None, None)


def test_spearman_estimate_uses_all_items():
    first, second = generate_correlated_values(50_000)
    assert statistics.bootstrap_spearman(first, second)[0] == pytest.approx(spearmanr(first, second).statistic)


def test_subsampling_preserves_standard_errors(monkeypatch):
    first, second = generate_correlated_values(3000)
    perturbed = first + 0.3 * np.random.default_rng(1).normal(size=3000)

    def compute_standard_errors():
        statistic = statistics.bootstrap_spearman(first, second)
        return statistic.std(), (statistic - statistics.bootstrap_spearman(perturbed, second)).std()

    expected = compute_standard_errors()
    monkeypatch.setattr(statistics, "MAX_RANKED_ITEMS", 500)
    assert compute_standard_errors() == pytest.approx(expected, rel=0.15)


def test_grouping_preserves_ratio_and_standard_error(monkeypatch):
    hits = np.sort(np.random.default_rng(0).random(3000) < 0.7)
    expected = statistics.bootstrap_ratio(hits)
    monkeypatch.setattr(statistics, "MAX_GROUP_COUNT", 500)
    actual = statistics.bootstrap_ratio(hits)
    assert actual[0] == pytest.approx(expected[0], abs=1e-5)
    assert actual.std() == pytest.approx(expected.std(), rel=0.15)


def test_similarity_memory_is_independent_of_dimension_and_resamples():
    table, rng = create_random_table(WORDS, 256), np.random.default_rng(0)
    items = [(WORDS[a], WORDS[b], float(a)) for a, b in rng.integers(300, size=(100_000, 2)).tolist()]
    tracemalloc.start()
    list(metrics.measure_similarity(table, table, items, True))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6  # a vector per pair would take 100 MB, and so would a count per pair and resample


def test_purity_counts_words_in_majority_class():
    table = create_circle_table({"cat": 0, "dog": 5, "bus": 10, "car": 90, "van": 95})
    items = [("cat", "animal"), ("dog", "animal"), ("bus", "vehicle"), ("car", "vehicle"), ("van", "vehicle")]
    ward, best = metrics.measure_categorization(table, table, items, True)
    assert ward.statistic[0] == best.statistic[0] == pytest.approx(4 / 5)  # bus is in the cluster of the animals


def test_blocked_distances_match_scipy():
    vectors = create_random_table(WORDS).vectors
    np.testing.assert_allclose(metrics._compute_distances(vectors), pdist(vectors), atol=1e-4)


def test_odd_one_out_counts_votes():
    table = create_circle_table({"cat": 0, "dog": 10, "bus": 80, "van": 85})
    items = [("cat", "bus", "dog", 1, 8, 1), ("dog", "bus", "van", 2, 10, 8), ("cat", "dog", "xqz", 0, 0, 10)]
    [result] = metrics.measure_odd_one_out(table, table, items, True)
    assert (result.statistic[0], result.covered_statistic[0]) == pytest.approx(((8 + 2 + 10) / 40, (8 + 2) / 30))


def test_csls_penalizes_hub():
    # "hub" is nearest to both source words, so cosine translates one correctly. CSLS subtracts its mean cosine of
    # 0.94, and only 0.63 for "dog": 2 cos 28° - 0.63 > 2 cos 20° - 0.94.
    source = create_circle_table({"hund": 0, "nabe": 40}, "de")
    target = create_circle_table({"hub": 20, "dog": -28, "far": 180})
    items = [("hund", "dog"), ("hund", "hound"), ("nabe", "hub"), ("xqz", "far"), ("Hund", "unreachable")]
    results = metrics.measure_translation(source, target, items, True)
    scores = {result.metric: (result.statistic[0], result.covered_statistic[0]) for result in results}
    assert scores["p@1 cosine"] == (1 / 4, 1 / 2)
    assert scores["p@5 cosine"] == (2 / 4, 1)
    assert scores["p@1 csls"] == (2 / 4, 1)

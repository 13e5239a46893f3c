"""Measure the figures in docs/exports.md, docs/keras.md and docs/ratings.md, which depend on a model's tables.

python benchmarks/guide_figures.py FLICKR8K RATINGS [MODEL]

FLICKR8K is a directory of Parquet files with the columns en, de and ar, and RATINGS one with the concreteness norms
en/brysbaert.tsv and de/kanske.tsv.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from gensim.models import KeyedVectors
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

import interlingual_grounding as ig
from interlingual_grounding.spreadsheets import read_norms
from interlingual_grounding.tokenization import split_words


def read_captions(dataset: Path, language: str, split: str = "") -> list[str]:
    table = pq.read_table(sorted(dataset.rglob(f"{split}*.parquet")), columns=[language])
    return [caption for row in table[language].to_pylist() for caption in row]


def print_gensim_coverage(table: ig.WordVectors, captions: list[str], directory: Path) -> None:
    tokens = [token for caption in captions for token in split_words(caption)]
    for spellings in ("typed", "lower", "exact"):
        table.export(directory / "vectors.bin", spellings=spellings)
        keys = KeyedVectors.load_word2vec_format(directory / "vectors.bin", binary=True).key_to_index
        coverage = np.mean([token in keys for token in tokens])
        lower_coverage = np.mean([token.lower() in keys for token in tokens])
        print(f"gensim with {spellings}: {coverage:.1%} of the tokens as typed, {lower_coverage:.1%} in lower case")


def print_model2vec_cosines(model: ig.GroundedVectors, captions: list[str], directory: Path) -> None:
    model.export_model2vec(directory / "static", "de")
    expected = model.encode(captions, "de")
    exported_models = {
        "model2vec": StaticModel.from_pretrained(directory / "static"),
        "sentence-transformers": SentenceTransformer(str(directory / "static"), device="cpu"),
    }
    for library, exported_model in exported_models.items():
        actual = exported_model.encode(captions).astype(np.float32)
        print(f"{library}: mean cosine {np.sum(actual * expected, axis=1).mean():.3f}")


def print_token_id_parity(table: ig.WordVectors, captions: list[str]) -> None:
    from interlingual_grounding.modeling import TextVectorizer

    import tensorflow as tf  # isort: skip

    vectorizer = TextVectorizer(table.words, table.language, sequence_length=100)
    python_ids, graph_ids = vectorizer(captions), vectorizer(tf.constant(captions)).numpy()
    is_equal = (graph_ids == python_ids)[python_ids > 0]
    print(f"The Keras layer in {table.language}: {is_equal.sum():,} of {is_equal.size:,} ids equal Python's")


def print_concreteness_transfer(model: ig.GroundedVectors, ratings_directory: Path) -> None:
    english_ratings, german_ratings = (
        dict(*read_norms(ratings_directory / name, (), None, "utf-8", None).values())
        for name in ("en/brysbaert.tsv", "de/kanske.tsv")
    )
    for space in ("grounded", "text"):
        norm = ig.extend_ratings(model, english_ratings, "en", space=space)
        estimates, expected = norm.predict(german_ratings, "de"), np.array(list(german_ratings.values()))
        has_estimate = ~np.isnan(estimates)
        correlation = np.corrcoef(estimates[has_estimate], expected[has_estimate])[0, 1]
        print(f"Concreteness, {space}: r = {correlation:.3f} on {has_estimate.sum():,} German words, from {norm}")


def print_ridge_comparison(model: ig.GroundedVectors, ratings_directory: Path) -> None:
    """Compare `extend_ratings` with scikit-learn's ridge on vector and frequency, on the same held-out words."""
    for language, name in (("en", "brysbaert"), ("de", "kanske")):
        [rows] = read_norms(ratings_directory / language / f"{name}.tsv", (), None, "utf-8", None).values()
        words, ratings = map(np.array, zip(*(row for row in rows if row[0] in model[language]), strict=True))
        zipfs = model[language].vocabulary.form_zipfs[list(map(model[language].get_index, words))]
        features, estimates = np.column_stack([model[language].embed(words), zipfs]), np.empty((2, len(words)))
        for train, test in KFold(10, shuffle=True, random_state=0).split(words):
            norm = ig.extend_ratings(model, zip(words[train], ratings[train], strict=True), language)
            ridge = RidgeCV(np.logspace(-3, 3, 25)).fit(features[train], ratings[train])
            estimates[:, test] = norm.predict(words[test]), ridge.predict(features[test])
        actual, baseline = np.corrcoef(ratings, estimates)[0, 1:]
        print(f"Concreteness within {language}: r = {actual:.3f}, and {baseline:.3f} for a plain ridge")


def main(dataset: str, ratings_directory: str, model_name: str = "en-de-ar") -> None:
    model, german_captions = ig.load(model_name), read_captions(Path(dataset), "de", "test")
    with tempfile.TemporaryDirectory() as directory:
        print_gensim_coverage(model["de"], german_captions, Path(directory))
        print_model2vec_cosines(model, german_captions, Path(directory))
    for language in model:
        print_token_id_parity(model[language], read_captions(Path(dataset), language))
    print_concreteness_transfer(model, Path(ratings_directory))
    print_ridge_comparison(model, Path(ratings_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])

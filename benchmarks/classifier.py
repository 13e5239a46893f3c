"""Measure the classifiers in docs/keras.md, which are trained on English captions and tested in three languages.

python benchmarks/classifier.py FLICKR8K

FLICKR8K is a directory with train.parquet and test.parquet, which have the columns en, de and ar. An image has a topic
if most of its English captions contain a keyword of that topic, and none contains one of another.
"""

import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import interlingual_grounding as ig
from interlingual_grounding.modeling import TextEncoder

import keras  # isort: skip
import tensorflow as tf  # isort: skip

TOPICS = ("dog", "bik|bicycl", "snow|ski", "soccer|football", "climb", "surf", "skateboard", "swim|pool")
LANGUAGES, CAPTIONS_PER_TOPIC, SEEDS = ("en", "de", "ar"), 100, range(3)
type Examples = tuple[list[str], Any]


def read_examples(path: Path, language: str) -> Examples:
    texts, labels = [], []
    for row in pq.read_table(path, columns=list(dict.fromkeys(["en", language]))).to_pylist():
        counts = [sum(bool(re.search(rf"\b({topic})", text, re.I)) for text in row["en"]) for topic in TOPICS]
        if np.count_nonzero(counts) == 1 and max(counts) > len(row["en"]) / 2:
            texts += row[language]
            labels += [np.argmax(counts)] * len(row[language])
    return texts, np.array(labels)


def sample_examples(examples: Examples, seed: int) -> Examples:
    (texts, labels), rng = examples, np.random.default_rng(seed)
    indices = np.concatenate([rng.choice(np.flatnonzero(labels == label), CAPTIONS_PER_TOPIC) for label in set(labels)])
    return [texts[index] for index in indices], labels[indices]


def compute_balanced_accuracy(probabilities: Any, labels: Any) -> float:
    return 100 * float(np.mean([(probabilities.argmax(1) == label)[labels == label].mean() for label in set(labels)]))


def fit_classifier(layers: list[Any], inputs: Any, labels: Any, learning_rate: float, epochs: int) -> Any:
    classifier = keras.Sequential(layers)
    classifier.compile(keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy")
    classifier.fit(inputs, labels, epochs=epochs, verbose=0)
    return classifier


def create_head() -> Any:
    return keras.layers.Dense(len(TOPICS), "softmax", kernel_initializer="zeros")


def score_classifiers(model: ig.GroundedVectors, train: Examples, test: dict[str, Examples]) -> dict[str, list[float]]:
    (texts, labels), encoder, scores = train, model.to_keras_encoder(), {}

    def score_strings(classifier: Any) -> list[float]:
        return [compute_balanced_accuracy(classifier.predict(tf.constant(x), verbose=0), y) for x, y in test.values()]

    head = fit_classifier([create_head()], model.encode(texts, "en"), labels, 0.01, 10)
    features = {language: np.nan_to_num(model.encode(x, language, "nan")) for language, (x, _) in test.items()}
    scores["encode"] = [compute_balanced_accuracy(np.array(head(features[key])), test[key][1]) for key in test]
    layers = [keras.Input((), dtype="string"), encoder, create_head()]
    scores["to_keras_encoder"] = score_strings(fit_classifier(layers, tf.constant(texts), labels, 0.01, 10))
    encoder.trainable = True
    scores["fine-tuned"] = score_strings(fit_classifier(layers, tf.constant(texts), labels, 1e-4, 3))
    return scores


def print_agreement(model: ig.GroundedVectors, encoder: TextEncoder, path: Path) -> None:
    for language in LANGUAGES:
        texts = [text for row in pq.read_table(path, columns=[language])[language].to_pylist() for text in row]
        cosines = np.sum(encoder.predict(tf.constant(texts), 256, verbose=0) * model.encode(texts, language), axis=1)
        table = model.text[language]
        in_vocabulary = np.array([all(word in table for word in table.tokenizer.split_text(text)) for text in texts])
        print(
            f"{language}: mean cosine to encode {cosines.mean():.3f} on {len(texts):,} captions, and "
            f"{cosines[in_vocabulary].mean():.4f} on the {in_vocabulary.sum():,} without unknown words, of which "
            f"{np.mean(cosines[in_vocabulary] >= 0.99):.1%} reach 0.99"
        )


def main(dataset: str) -> None:
    model, train = ig.load("en-de-ar"), read_examples(Path(dataset, "train.parquet"), "en")
    test = {language: read_examples(Path(dataset, "test.parquet"), language) for language in LANGUAGES}
    runs = [score_classifiers(model, sample_examples(train, seed), test) for seed in SEEDS]
    print(f"Balanced accuracy in {LANGUAGES}, on {[len(texts) for texts, _ in test.values()]} captions")
    for name in runs[0]:
        print(f"{name}: {np.mean([scores[name] for scores in runs], axis=0).round(1)}")
    encoder = model.to_keras_encoder()
    print_agreement(model, encoder, Path(dataset, "test.parquet"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "classifier.keras")
        keras.Sequential([keras.Input((), dtype="string"), encoder, create_head()]).save(path)
        print(f"The classifier's file has {path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])

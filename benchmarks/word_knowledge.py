"""Score a model on names, analogies, inflected forms, function words and sentences, for the table in docs/presets.md.

python benchmarks/word_knowledge.py SETS [MODEL]

SETS is a directory with analogies/LANGUAGE/*.tsv (columns a, b, c, d), sentences/LANGUAGE/stsb-dev.tsv (two sentences
and a rating), sentences/ar-en/tatoeba.tsv, and colour, shape and material (a word and its label). Every set is split
by a hash: settings were chosen on one half, and the other half is scored here.
"""

import hashlib
import re
import sys
import zlib
from collections.abc import Container
from itertools import permutations
from pathlib import Path

import numpy as np
from everyday_words import read_rows, score_translations
from scipy.stats import spearmanr

import interlingual_grounding as ig

WORD_LIST_DIRECTORY = Path(__file__).with_name("word_lists")
ATTRIBUTE_EXAMPLES_PATH = Path(__file__).parents[1] / "training" / "attribute_examples.tsv"
NAME_NEIGHBOR_COUNT = 3  # a name has a fitting neighbor if one of this many is listed


def is_held_out(key: str) -> bool:
    return bool(zlib.crc32(key.encode()) & 2)


def read_lines(name: str) -> list[str]:
    """Read a model-labelled list, without its comment line."""
    return (WORD_LIST_DIRECTORY / name).read_text(encoding="utf-8").splitlines()[1:]


def score_names(table: ig.WordVectors) -> float:
    hits = []
    for line in read_lines(f"names-{table.language}.txt"):
        for name in filter(is_held_out, line.partition("|")[0].split()):
            ranking = table.most_similar(name, topn=NAME_NEIGHBOR_COUNT) if table.match(name).rows else []
            hits.append(any(word.lower() in line.lower().split() for word, _ in ranking))
    return 100 * np.mean(hits)


def score_analogies(table: ig.WordVectors, path: Path) -> float:
    """Return the percentage of questions "a is to b as c is to d" whose first answer is d. Unknown words fail."""
    hits = []
    for *question, expected in (row for row in read_rows(path) if is_held_out(row[2])):
        has_vectors = all(table.match(word).rows for word in question)
        hits.append(has_vectors and table.most_similar(question[1:], question[0], 1)[0][0].lower() == expected.lower())
    return 100 * np.mean(hits)


def score_arabic_forms(model: ig.GroundedVectors) -> float:
    lines = (line.split() for line in read_lines("forms-ar.txt"))
    dictionary = {form: set(translations.split(",")) for form, translations in lines if is_held_out(form)}
    return score_translations(model, dictionary, "ar", "en", 1)


def score_function_words(model: ig.GroundedVectors) -> float:
    """Return the mean over all six directions."""
    languages, *rows = (line.split("\t") for line in read_lines("function-words.tsv"))
    meanings = [[cell.split(",") for cell in row] for row in rows if is_held_out(row[0])]
    scores = []
    for (source_column, source), (target_column, target) in permutations(enumerate(languages), 2):
        dictionary = {cells[source_column][0]: set(cells[target_column]) for cells in meanings}
        scores.append(score_translations(model, dictionary, source, target, 1))
    return np.mean(scores)


def encode_texts(model: ig.GroundedVectors, sentences: list[str], language: str) -> np.ndarray:
    return np.nan_to_num(model.encode(sentences, language, missing="nan", output_space="text"))


def score_sentence_similarity(model: ig.GroundedVectors, path: Path, language: str) -> float:
    first, second, ratings = zip(*(row for row in read_rows(path) if is_held_out(row[0])), strict=True)
    cosines = np.sum(encode_texts(model, first, language) * encode_texts(model, second, language), axis=1)
    return 100 * spearmanr(cosines, np.array(ratings, float)).statistic


def score_sentence_retrieval(model: ig.GroundedVectors, path: Path) -> float:
    """Return the percentage of Arabic sentences whose nearest English one, among all, is their translation."""
    arabic, english = zip(*read_rows(path), strict=True)
    nearest = (encode_texts(model, arabic, "ar") @ encode_texts(model, english, "en").T).argmax(1)
    return 100 * np.mean((nearest == np.arange(len(arabic)))[list(map(is_held_out, arabic))])


def score_attributes(model: ig.GroundedVectors, path: Path, excluded_words: Container[str] = ()) -> float:
    """Return the percentage of objects whose label is their strongest attribute, among the set's labels."""
    names = {"wood": "wooden", "gold": "golden", "triangle": "triangular"}
    rows = [(word, names.get(label, label)) for word, label in read_rows(path)]
    rows = [row for row in rows if hashlib.sha1(row[0].encode()).digest()[0] % 2 and row[1] in model.attribute_names]
    labels = sorted({label for _, label in rows})
    words, expected = zip(*(row for row in rows if row[0] not in excluded_words), strict=True)
    scores = model.appearance["en"].embed(words, "mean")[:, list(map(model.attribute_names.index, labels))]
    return 100 * np.mean((np.take(labels, scores.argmax(1)) == expected) & scores.any(1))


def main(directory: str, model_name: str = "en-de-ar") -> None:
    model = ig.load(model_name)
    for language in ("en", "de"):
        analogies = score_analogies(model[language], next(Path(directory, "analogies", language).glob("*.tsv")))
        similarity = score_sentence_similarity(model, Path(directory, "sentences", language, "stsb-dev.tsv"), language)
        print(f"{language}: analogies {analogies:.1f}, names {score_names(model[language]):.1f}, STS {similarity:.1f}")
    examples = set(re.split(r"\t|, |\n", ATTRIBUTE_EXAMPLES_PATH.read_text(encoding="utf-8")))
    for name in ("colour", "shape", "material"):
        path = Path(directory, name, "en", "coda.tsv" if name == "colour" else "visual-genome.tsv")
        accuracy, unseen_accuracy = score_attributes(model, path), score_attributes(model, path, examples)
        print(f"{name}: {accuracy:.1f}, unseen words {unseen_accuracy:.1f}")
    print(f"Arabic inflected forms: {score_arabic_forms(model):.1f}")
    print(f"Function words, numerals and greetings: {score_function_words(model):.1f}")
    print(f"Arabic sentences: {score_sentence_retrieval(model, Path(directory, 'sentences/ar-en/tatoeba.tsv')):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The core glossary, core_words.tsv: the commonest words, whose usual meanings dictionaries do not single out."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from glossaries import normalize_weights

from interlingual_grounding.distill.config import TextConfig
from interlingual_grounding.distill.lexicon import Dictionary, Glossary, LinkWeights
from interlingual_grounding.distill.senses import build_weight_matrix, sum_rows
from interlingual_grounding.distill.vocabulary import WordList
from interlingual_grounding.immutable import Array
from interlingual_grounding.vectors.linalg import l2_normalize

CORE_WORDS_PATH = Path(__file__).with_name("core_words.tsv")


@dataclass(frozen=True)
class CoreWords:
    """One language's column of the core glossary."""

    classes: Mapping[str, str]  # the word class of a word's first line
    translations: LinkWeights  # the English words, with weights that sum to 1
    priorities: Mapping[str, float]  # 1 for the usual word of a meaning, and less for its alternatives

    def get_class_factor(self, word: str, config: TextConfig) -> float:
        return 1 if self.classes.get(word) == "x" else config.content_core_factor


def read_core_words(path: Path, rank_exponent: float) -> dict[str, CoreWords]:
    """Read the glossary by language. A word's weight is `rank ** -rank_exponent`, in its cell and among its lines."""
    lines = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    (_, *languages), *meanings = lines
    columns = {}
    for column, language in enumerate(languages, 1):
        classes, priorities, line_counts = dict[str, str](), dict[str, float](), Counter[str]()
        weights: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for cells in meanings:
            for position, word in enumerate(cells[column].split(","), 1):
                if not word:
                    continue
                classes.setdefault(word, cells[0])
                priorities[word] = max(priorities.get(word, 0), 1 / position)
                line_counts[word] += 1
                for rank, english in enumerate(cells[1].split(","), 1):
                    weights[word][english] += (rank * line_counts[word]) ** -rank_exponent
        columns[language] = CoreWords(classes, normalize_weights(weights), priorities)
    return columns


def extend_to_lemmas(core: CoreWords, words: WordList) -> CoreWords:
    """Give the meaning of a noun, an adjective or a verb to its lemma too, if the glossary lists another form."""
    inflected = [entry for entry in words.entries if core.classes.get(entry.word) in ("n", "a", "v")]
    sources = {entry.lemma: entry.word for entry in reversed(inflected)} | {word: word for word in core.classes}
    return CoreWords(
        {word: core.classes[source] for word, source in sources.items()},
        {word: core.translations[source] for word, source in sources.items()},
        {word: core.priorities[source] for word, source in sources.items()},
    )


def override_dictionaries(
    words: WordList, core: CoreWords, english: WordList, dictionary: Dictionary, glossary: Glossary
) -> tuple[Dictionary, Glossary]:
    """Replace the translations of the core lemmas. A function word loses its senses, which belong to homographs."""
    rows = {key: english.vocabulary.find_row(key) for weights in core.translations.values() for key in weights}
    english_lemmas = {key: english.entries[row].lemma for key, row in rows.items() if row is not None}
    translations, weight = dict(glossary.translations), words.config.text.core_translation_weight
    for word, weights in core.translations.items():
        scale = weight * core.priorities[word] * core.get_class_factor(word, words.config.text)
        translations[word] = {english_lemmas[key]: scale * value for key, value in weights.items()}
    function_words = {word for word, word_class in core.classes.items() if word_class == "x"}
    senses = {word: synset_ids for word, synset_ids in dictionary.senses.items() if word not in function_words}
    indirect_senses = {word: weights for word, weights in glossary.senses.items() if word not in function_words}
    return replace(dictionary, senses=senses), replace(glossary, translations=translations, senses=indirect_senses)


def anchor_core_words(
    words: WordList, vectors: Array, core: CoreWords, english: WordList, english_vectors: Array
) -> Array:
    """Move the entries' `vectors` toward their core translations. A core lemma's other inflections move with it."""
    config, spellings = words.config.text, words.vocabulary.words
    translations = build_weight_matrix(core.translations, spellings, english.vocabulary.words)
    is_usual = np.array([core.priorities.get(word) == 1 for word in spellings])
    fractions = np.where(is_usual, config.core_fraction, config.alternative_core_fraction) * sum_rows(translations)
    fractions *= [core.get_class_factor(word, config) for word in spellings]
    shifts = fractions[:, None].astype(np.float32) * (l2_normalize(translations @ english_vectors) - vectors)
    sources = np.where(fractions > 0, np.arange(len(vectors)), words.lemma_rows[words.lemma_indices])
    return l2_normalize(vectors + shifts[sources])

"""English and German glossaries from WikDict's extracts of Wiktionary, in FreeDict's dictd format.

There is no German-English dictionary among them. So a word is translated into several bridge languages, and from those
into English or into WordNet's synsets. A wrong sense via one bridge language rarely recurs via another.
"""

import gzip
import re
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import Glossary, LinkWeights, WordNet, read_dictionary
from interlingual_grounding.distill.spelling import get_zipf
from interlingual_grounding.tokenization import clean_text

ENGLISH_BRIDGES = ("pol", "fin", "bul", "ind", "rus", "spa", "swe", "cat", "ell")  # the languages that lead to English
SYNSET_BRIDGES = ("fra", "spa")  # and to WordNet
DEFINITION_SOURCES = ("fra", "swe", "spa", "pol", "rus")  # the target languages of the largest German dictionaries
# An entry starts with its headword, followed by a pronunciation, a part of speech or both.
HEADWORD_PATTERN = re.compile(r"^(\S[^/<\n]*?)(?= /| <)(?: /\S[^\n]*/)?(?: <[^>\n]*>)?\n", re.MULTILINE)
SENSE_PATTERN = re.compile(r"\d+\. (.+)")  # one sense's translations; an entry with a single sense is not numbered
TRAILING_NUMBER_PATTERN = re.compile(r" \d+\.$")  # belongs to the definition on the next line


def _sum_weights(*tables: LinkWeights) -> LinkWeights:
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for table in tables:
        for word, weights in table.items():
            sums[word].update(weights)
    return sums


def normalize_weights(table: LinkWeights, min_total: float = 0) -> LinkWeights:
    """Divide every word's weights by their sum, or by `min_total` if that is larger."""
    totals = {word: max(sum(weights.values()), min_total) for word, weights in table.items()}
    return {word: {target: weight / totals[word] for target, weight in table[word].items()} for word in table}


def _invert_links(table: LinkWeights) -> LinkWeights:
    inverted: dict[str, dict[str, float]] = defaultdict(dict)
    for word, weights in table.items():
        for target, weight in weights.items():
            inverted[target][word] = weight
    return normalize_weights(inverted, min_total=1)


def _compose_links(first: LinkWeights, second: LinkWeights) -> LinkWeights:
    composed: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for word, bridge_weights in first.items():
        for bridge_word, bridge_weight in bridge_weights.items():
            for target, weight in second.get(bridge_word, {}).items():
                composed[word][target] += bridge_weight * weight
    return composed


@cache
def _read_freedict(
    directory: Path, source: str, target: str, rank_exponent: float
) -> tuple[LinkWeights, dict[str, str]]:
    """Read every headword's translations, with more weight for earlier senses, and its first definition."""
    path = directory / f"freedict-{source}-{target}.dict.dz"
    sections = HEADWORD_PATTERN.split(gzip.decompress(path.read_bytes()).decode())[1:]
    weights: dict[str, Counter[str]] = defaultdict(Counter)
    definitions: dict[str, str] = {}
    for word, entry in zip(sections[::2], sections[1::2], strict=True):
        lines = entry.splitlines()
        senses = [match[1] for line in lines if (match := SENSE_PATTERN.fullmatch(line))] or lines[:1]
        for rank, sense in enumerate(senses, 1):
            translations = TRAILING_NUMBER_PATTERN.sub("", sense).split(", ")
            for translation in translations:
                weights[word][clean_text(translation)] += rank**-rank_exponent / len(translations)
        if len(lines) > 1 and not SENSE_PATTERN.fullmatch(lines[1]):
            definitions.setdefault(word, lines[1])
    return normalize_weights(weights), definitions


def read_glossaries(
    directory: Path, file_names: set[str], wordnet: WordNet, config: DistillConfig
) -> dict[str, Glossary]:
    """Build the glossaries from `file_names`. A language pair may have a dictionary in one direction or in both."""
    read_freedict = partial(_read_freedict, directory, rank_exponent=config.senses.dictionary_rank_exponent)

    def read_translations(source: str, target: str) -> LinkWeights:
        tables = []
        if f"freedict-{source}-{target}.dict.dz" in file_names:
            tables.append(read_freedict(source, target)[0])
        if f"freedict-{target}-{source}.dict.dz" in file_names:
            tables.append(_invert_links(read_freedict(target, source)[0]))
        return normalize_weights(_sum_weights(*tables))

    def translate_to_english(source: str) -> LinkWeights:
        pairs = ((read_translations(source, bridge), read_translations(bridge, "eng")) for bridge in ENGLISH_BRIDGES)
        sums = _sum_weights(*(_compose_links(first, second) for first, second in pairs))
        # The total weight is sublinear in the number of bridges, so that it does not dominate the teacher embedding.
        damping = config.senses.bridge_damping
        scales = {word: max(sum(weights.values()), 1) ** -damping for word, weights in sums.items()}
        return {word: {key: value * scales[word] for key, value in sums[word].items()} for word in sums}

    def link_to_synsets(bridge: str) -> LinkWeights:
        senses = read_dictionary([directory / f"wn-wikt-{bridge}.tab"], wordnet).senses
        sense_weights = normalize_weights({word: Counter(synset_ids) for word, synset_ids in senses.items()})
        return _compose_links(read_translations("deu", bridge), sense_weights)

    synonyms = {
        word: {synonym: weight for synonym, weight in weights.items() if synonym != word}
        for word, weights in translate_to_english("eng").items()
    }
    sources = [read_freedict("deu", target) for target in DEFINITION_SOURCES]
    definitions = {word: text for _, texts in reversed(sources) for word, text in texts.items()}
    counts = Counter(word for translations, _ in sources for word in translations)
    min_count = config.vocabulary.min_source_count
    headwords = {word: count for word, count in counts.items() if count + (get_zipf(word, "de") > 0) >= min_count}
    senses = _sum_weights(*map(link_to_synsets, SYNSET_BRIDGES))
    return {"en": Glossary(synonyms), "de": Glossary(translate_to_english("deu"), senses, definitions, headwords)}

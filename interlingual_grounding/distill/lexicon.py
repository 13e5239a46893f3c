"""Read WordNet, and the dictionaries that link other languages' words to its synsets."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..files import StrPath, get_cache_directory
from ..spreadsheets.reading import read_text
from ..tokenization import clean_text

# WordNet's lexicographer files of animals, artifacts, body parts, food, natural objects and plants.
CONCRETE_CATEGORIES = frozenset({5, 6, 8, 13, 17, 20})
WORDNET_URL = "https://wordnetcode.princeton.edu/3.0/WNdb-3.0.tar.gz"
WORDNET_SHA256 = "658b1ba191f5f98c2e9bae3e25c186013158f30ef779f191d2a44e5d25046dc8"
PARTS_OF_SPEECH = {"1": "n", "2": "v", "3": "a", "4": "r", "5": "a"}  # by the first digit after "%" in a sense key

type LinkWeights = Mapping[str, Mapping[str, float]]  # word -> linked word or synset ID -> weight


@dataclass(frozen=True)
class Synset:
    """One sense. Its ID is an offset and a part of speech, as in `02084071-n`."""

    words: tuple[str, ...]
    definition: str
    category: int  # the number of the lexicographer file
    pointers: tuple[tuple[str, str], ...]  # pairs of a relation's symbol and a synset ID

    def get_related_ids(self, *symbols: str) -> list[str]:
        return [synset_id for symbol, synset_id in self.pointers if symbol in symbols]


@dataclass(frozen=True)
class WordNet:
    """Synsets by ID. `usage` maps a lowercase word and a synset ID to the sense's rank and its corpus count."""

    synsets: dict[str, Synset]
    usage: dict[tuple[str, str], tuple[int, int]]

    def group_senses_by_word(self) -> dict[str, list[str]]:
        """Map every English word, in its cased spelling, to its synset IDs."""
        senses = defaultdict(list)
        for synset_id, synset in self.synsets.items():
            for word in synset.words:
                senses[word].append(synset_id)
        return dict(senses)


@dataclass(frozen=True)
class Dictionary:
    """A language's links to WordNet."""

    senses: dict[str, list[str]] = field(default_factory=dict)  # headword -> synset IDs, possibly none
    inflections: dict[str, str] = field(default_factory=dict)  # irregular inflection -> headword


@dataclass(frozen=True)
class Glossary:
    """Data from general-purpose dictionaries. A word's weights from one source sum to 1."""

    translations: LinkWeights = field(default_factory=dict)  # English words with the same meaning
    senses: LinkWeights = field(default_factory=dict)
    definitions: Mapping[str, str] = field(default_factory=dict)
    headword_counts: Mapping[str, int] = field(default_factory=dict)  # word to add -> number of sources that list it


def _parse_synset(line: str) -> tuple[str, Synset]:
    header, _, gloss = line.partition(" | ")
    offset, category, part_of_speech, word_count, *fields = header.split()
    words_end = 2 * int(word_count, 16)
    words = tuple(re.sub(r"\(\w+\)$", "", word).replace("_", " ") for word in fields[:words_end:2])
    pointer_starts = range(words_end + 1, words_end + 1 + 4 * int(fields[words_end]), 4)
    pointers = tuple((fields[start], f"{fields[start + 1]}-{fields[start + 2]}") for start in pointer_starts)
    definition = gloss.partition('"')[0].strip(" ;:\r\n")
    return f"{offset}-{part_of_speech.replace('s', 'a')}", Synset(words, definition, int(category), pointers)


def read_wordnet(path: StrPath) -> WordNet:
    """Read Princeton's `WNdb-3.0.tar.gz`. Other editions have other offsets, which do not match the dictionaries."""
    try:
        with tarfile.open(path) as archive:
            files = {Path(m.name).name: file.read().decode() for m in archive if (file := archive.extractfile(m))}
        lines = "".join(files[f"data.{suffix}"] for suffix in ("noun", "verb", "adj", "adv")).splitlines()
        synsets = dict(_parse_synset(line) for line in lines if not line.startswith(" "))
        usage = {}
        for sense_key, offset, rank, count in map(str.split, files["index.sense"].splitlines()):
            word, _, sense = sense_key.partition("%")
            usage[word.replace("_", " "), f"{offset}-{PARTS_OF_SPEECH[sense[0]]}"] = int(rank), int(count)
    except (tarfile.TarError, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not WordNet's WNdb-3.0.tar.gz: {error!r}") from None
    return WordNet(synsets, usage)


def read_dictionary(paths: Sequence[StrPath], wordnet: WordNet) -> Dictionary:
    """Read files in the Open Multilingual Wordnet's format: a synset ID, `xxx:lemma` and a word on every line."""
    senses: dict[str, list[str]] = defaultdict(list)
    inflections, headword = {}, ""
    for path in paths:
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            cells = [cell.strip() for cell in line.split("\t")]
            if not any(cells) or line.startswith("#"):
                continue
            if len(cells) < 3 or not re.fullmatch(r"\d{8}-[nvasr]", cells[0]):
                expected = "a synset ID such as 02084071-n, a type and a word, separated by tabs"
                raise InputError(f"Cannot parse {path}, line {line_number}. Expected: {expected}.")
            synset_id, word = cells[0].replace("-s", "-a"), " ".join(clean_text(cells[2]).replace("_", " ").split())
            if cells[1].endswith("lemma") and word and synset_id in wordnet.synsets:
                headword = word
                senses[word].append(synset_id)  # a link that two files contain gets twice the weight
            elif cells[1].endswith("brokenplural"):
                inflections[word] = headword
    return Dictionary(dict(senses), inflections)


def download_wordnet() -> Path:
    import pooch

    try:
        return Path(pooch.retrieve(WORDNET_URL, f"sha256:{WORDNET_SHA256}", path=get_cache_directory("lexicon")))
    except (OSError, ValueError) as error:
        reason = type(error).__name__
        raise InputError(f"Cannot download {WORDNET_URL} ({reason}). Pass a local copy as `wordnet`.") from None

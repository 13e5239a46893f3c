"""Arabic lexemes from Camel Morph and the dictionaries, and an analyzer that splits a form into a stem and affixes."""

import csv
import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

from interlingual_grounding.distill.lexicon import Dictionary
from interlingual_grounding.tokenization import normalize_word

ARTICLE = "ال"
# Buckwalter's transliteration. Short vowels and other marks are dropped, as in ordinary writing.
_FROM_BUCKWALTER = str.maketrans(
    "'|>&<}AbptvjHxd*rzs$SDTZEgfqklmnhwYy{", "ءآأؤإئابةتثجحخدذرزسشصضطظعغفقكلمنهوىيا", "aiuo~FNK`_"
)
_PRONOUNS = ("ه", "ها", "هم", "هن", "هما", "ك", "كم", "كما", "كن", "نا")
_POSSESSIVES, _OBJECTS = (*_PRONOUNS, "ي"), (*_PRONOUNS, "ني")
_CONJUNCTIONS = ("", "و", "ف")

type Affixes = tuple[str, str]  # a prefix and a suffix


def _concatenate_slots(*slots: Iterable[str]) -> list[str]:
    return ["".join(parts) for parts in product(*slots)]


def _list_nominal_affixes(endings: Sequence[str], construct_endings: Sequence[str]) -> list[Affixes]:
    """List a nominal's affixes. Only `construct_endings` take a possessive pronoun, which excludes the article."""
    indefinite = _concatenate_slots(_CONJUNCTIONS, ("", "ب", "ل", "ك"))
    definite = _concatenate_slots(_CONJUNCTIONS, (ARTICLE, "بال", "لل", "كال"))
    possessed = _concatenate_slots(construct_endings, _POSSESSIVES)
    return [*product(indefinite, [*endings, *possessed]), *product(definite, [end for end in endings if end != "ا"])]


def _list_verb_affixes(particles: Sequence[str], endings_by_person: Mapping[str, Sequence[str]]) -> list[Affixes]:
    affixes: list[Affixes] = []
    for person, endings in endings_by_person.items():
        prefixes = [*_concatenate_slots(_CONJUNCTIONS, particles, [person]), f"أ{person}"]  # the last asks a question
        linked_endings = [{"وا": "و", "تم": "تمو"}.get(ending, ending) for ending in endings]
        affixes += product(prefixes, [*endings, *_concatenate_slots(linked_endings, _OBJECTS)])
    return affixes


_MASCULINE = _list_nominal_affixes(("", "ا", "ان", "ين", "ون", "ات"), ("", "ات", "ي", "ا", "و"))
_FEMININE = _list_nominal_affixes(("ة", "ات", "تان", "تين"), ("ت", "ات", "تي", "تا"))
_PLURAL_ENDINGS = ("", "ون", "وا", "ان", "ا", "ن")
PARADIGMS: dict[str, list[Affixes]] = {
    "masculine": _MASCULINE,
    "feminine": _FEMININE,
    "perfect": _list_verb_affixes(("", "ل"), {"": ("", "ت", "نا", "تم", "تما", "تن", "ا", "تا", "وا", "ن")}),
    "clipped perfect": _list_verb_affixes(("", "ل"), {"": ("ت", "تا", "وا")}),  # these replace a weak final letter
    "imperfect": _list_verb_affixes(
        ("", "س", "ل"), {"ي": _PLURAL_ENDINGS, "ت": (*_PLURAL_ENDINGS, "ين", "ي"), "أ": ("",), "ن": ("",)}
    ),
    "imperative": _list_verb_affixes(("",), {"": ("", "ي", "وا", "ا")}),
    "name": list(product(_concatenate_slots(_CONJUNCTIONS, ("", "ب", "ل")), [""])),
    "particle": list(product(_CONJUNCTIONS, [""])),
    "preposition": list(product(_CONJUNCTIONS, ("", *_POSSESSIVES, "ني"))),
}
_VERB_PARADIGMS = {"[STEM-PV]": "perfect", "[STEM-IV]": "imperfect", "[STEM-CV]": "imperative"}
_BUFFER_CLASSES = {"perfect": "[PVBuff]", "imperfect": "[IVBuff]", "imperative": "[CVBuff]"}


@dataclass(frozen=True)
class Lexeme:
    """A word with all its forms. Lexemes of one `lemma` and `word_class` differ in their vowels or their source."""

    lemma: str
    word_class: str  # "verb", "noun", "adjective", "name" or "particle"
    stems: frozenset[tuple[str, str]]  # pairs of a key of `PARADIGMS` and a stem
    glosses: tuple[str, ...] = ()
    synset_ids: tuple[str, ...] = ()
    is_doubtful: bool = False  # it is guessed, or is probably the plural of another lexeme


class Analysis(NamedTuple):
    lexeme_index: int
    paradigm: str
    affixes: Affixes
    is_misspelled: bool  # the form differs in a hamza or in the dots of a final letter


def _list_camel_stems(row: Mapping[str, str], buffers: Mapping[tuple[str, str], set[str]]) -> Iterator[tuple[str, str]]:
    """Yield a row's paradigms and stems. A weak stem is completed by the "buffers" that its conditions name."""
    paradigm, conditions = _VERB_PARADIGMS.get(row["CLASS"]), row["COND-S"].split()
    buffer_class = _BUFFER_CLASSES.get(paradigm or "", "[NBuff]")
    endings = {ending for condition in conditions for ending in buffers.get((buffer_class, condition), ())}
    beginnings = (">", "&") if ">-#" in conditions else ("",)
    if paradigm:
        paradigms = [paradigm]
    elif re.search("pos:(noun_prop|pron_dem|pron_rel|adv_rel)", row["FEAT"]) and not row["COND-T"].startswith("F"):
        paradigms = ["name"]
    elif re.search(r"pos:(noun|adj)", row["FEAT"]):
        is_feminine, is_masculine = "FS" in row["COND-T"], not row["COND-T"].startswith("F")
        paradigms = ["feminine"] * is_feminine + ["masculine"] * is_masculine
    else:
        paradigms = ["preposition" if re.search(r"pos:(prep|verb_pseudo)", row["FEAT"]) else "particle"]
    for paradigm, beginning, ending in product(paradigms, beginnings, endings or [""]):
        stem = f"{beginning}{row['FORM']}{ending}".translate(_FROM_BUCKWALTER)
        is_clipped = len(endings) > 1 and not ending.translate(_FROM_BUCKWALTER)
        if not is_clipped or paradigm in ("imperfect", "imperative"):
            yield paradigm, stem
        elif paradigm == "perfect":
            yield "clipped perfect", stem


def _parse_glosses(text: str) -> list[str]:
    """Split a field such as "more/most_intense;be_ready_(for)" into "intense" and "ready"."""
    text = re.sub(r"\([^)]*\)|more/most|[!?]", "", text).replace("_", " ")
    glosses = (re.sub(r"^(be|become|get|the) ", "", gloss.strip()) for gloss in re.split(r"[;,/]|###", text))
    return list(filter(None, glosses))


def read_camel_lexemes(path: Path) -> list[Lexeme]:
    """Read the verbs, adjectives, names, numerals and function words of Camel Morph's spreadsheets."""
    with tarfile.open(path) as archive:
        files = [file for member in archive if (file := archive.extractfile(member))]
        rows = [row for file in files for row in csv.DictReader(io.TextIOWrapper(file, "utf-8", newline=""))]
    buffers = defaultdict(set)
    for row in rows:
        if row["DEFINE"] == "MORPH" and row["CLASS"].endswith("Buff]") and row["COND-T"].startswith("#"):
            buffers[row["CLASS"], row["COND-T"].split()[0]].add(row["FORM"])
    stems: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)  # by vowelled lemma and word class
    glosses: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in rows:
        if row["DEFINE"] == "LEXICON" and "pos:abbrev" not in row["FEAT"]:
            match = re.search("pos:(verb |noun_prop|noun|adj|)", row["FEAT"])
            classes = {"verb ": "verb", "noun_prop": "name", "noun": "noun", "adj": "adjective"}
            key = re.sub(r"-[aiu]+$|_\d+$", "", row["LEMMA"]), classes.get(match[1] if match else "", "particle")
            stems[key].update(_list_camel_stems(row, buffers))
            glosses[key] += [] if "vox:p" in row["FEAT"] else _parse_glosses(row["GLOSS"])
    return [
        Lexeme(key[0].translate(_FROM_BUCKWALTER), key[1], frozenset(stems[key]), tuple(dict.fromkeys(glosses[key])))
        for key in stems
    ]


def list_noun_stems(word: str) -> list[tuple[str, str]]:
    """List the paradigms and stems of a noun. A final hamza or alef maqsura is respelled before a pronoun."""
    if word.startswith(ARTICLE):
        return [("name", word)]
    if word.endswith("ة"):
        return [("feminine", word[:-1])]
    final_letters = {"ء": "ءئؤ", "ى": "ىا"}.get(word[-1], word[-1])
    return [("masculine", word[:-1] + letter) for letter in final_letters]


def list_adjective_stems(word: str) -> list[tuple[str, str]]:
    return [*list_noun_stems(word), ("feminine", word)]


def select_senses(synset_ids: Iterable[str], word_class: str) -> tuple[str, ...]:
    """Keep the synsets of a `Lexeme.word_class`. WordNet has no function words, and its adverbs count as nouns."""
    parts_of_speech = {"verb": "v", "adjective": "a", "noun": "nr", "name": "n", "particle": ""}[word_class]
    return tuple(synset_id for synset_id in synset_ids if synset_id[-1] in parts_of_speech)


def create_nominal_lexemes(dictionary: Dictionary) -> Iterator[Lexeme]:
    """Yield the dictionary's nouns and adjectives, with their broken plurals. Camel Morph has no common nouns."""
    plurals: dict[str, list[str]] = defaultdict(list)
    for plural, headword in dictionary.inflections.items():
        plurals[headword] += [plural] * plural.isalpha()
    for word, synset_ids in dictionary.senses.items():
        # A dictionary may list "the dog" for rabies, but in a corpus it is a form of "dog".
        is_definite = word.startswith(ARTICLE) and word.removeprefix(ARTICLE) in dictionary.senses
        if is_definite or not word.isalpha() or len(word) < 2:
            continue
        for word_class, list_stems in (("noun", list_noun_stems), ("adjective", list_adjective_stems)):
            if senses := select_senses(synset_ids, word_class):
                stems = [*list_stems(word), *(stem for plural in plurals[word] for stem in list_noun_stems(plural))]
                is_plural = dictionary.inflections.get(word, word) != word or word.endswith("ات")
                yield Lexeme(word, word_class, frozenset(stems), synset_ids=senses, is_doubtful=is_plural)


def _normalize_text(text: str) -> str:
    return normalize_word(text, "ar")


class Analyzer:
    """Lists every way to read a form as a stem of `lexemes` between the affixes of its paradigm."""

    def __init__(self, lexemes: Sequence[Lexeme]) -> None:
        self._stems = defaultdict(list)
        for index, lexeme in enumerate(lexemes):
            for paradigm, stem in sorted(lexeme.stems):
                self._stems[_normalize_text(stem)].append((index, paradigm, stem))
        self._affixes: dict[Affixes, dict[str, list[Affixes]]] = defaultdict(lambda: defaultdict(list))
        for paradigm, affix_pairs in PARADIGMS.items():
            for prefix, suffix in dict.fromkeys(affix_pairs):
                self._affixes[_normalize_text(prefix), _normalize_text(suffix)][paradigm].append((prefix, suffix))

    def analyze_form(self, form: str) -> list[Analysis]:
        """Return one analysis per lexeme: a correctly spelled one if there is any, with the fewest affix letters."""
        analyses = []
        spelling = re.sub("^([وفسل]*)آ", r"\1أأ", form)  # "I eat" merges the person's hamza with the stem's
        for text in dict.fromkeys([form, spelling]):
            key = _normalize_text(text)
            for start, end in combinations(range(len(key) + 1), 2):
                if paradigms := self._affixes.get((key[:start], key[end:])):
                    for index, paradigm, stem in self._stems.get(key[start:end], ()):
                        for affixes in paradigms.get(paradigm, ()):
                            analyses.append(Analysis(index, paradigm, affixes, stem.join(affixes) != text))
        analyses.sort(key=lambda analysis: (analysis.is_misspelled, len("".join(analysis.affixes))), reverse=True)
        return list({analysis.lexeme_index: analysis for analysis in analyses}.values())

"""Score translation into English for the words that the build's dictionaries link correctly, and for the rest.

python training/linked_translations.py INPUTS LANGUAGE=PAIRS.tsv [LANGUAGE=PAIRS.tsv ...]
"""

import sys
from collections import defaultdict
from pathlib import Path

from arabic_lexicon import read_camel_lexemes
from build_presets import PRESET_SETTINGS
from core_words import CORE_WORDS_PATH, read_core_words
from glossaries import read_glossaries

import interlingual_grounding as ig
from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import read_dictionary, read_wordnet
from interlingual_grounding.distill.vocabulary import list_spellings


def read_links(directory: Path) -> dict[str, set[str]]:
    """Map every German and Arabic headword to the lowercased English words that any input links it to."""
    config, wordnet = DistillConfig(), read_wordnet(directory / "WNdb-3.0.tar.gz")
    links: dict[str, set[str]] = defaultdict(set)
    languages = PRESET_SETTINGS["languages"]
    paths = [directory / name for language in ("de", "ar") for name in languages[language]["senses"]]
    for word, synset_ids in read_dictionary(paths, wordnet).senses.items():
        links[word].update(english for synset_id in synset_ids for english in wordnet.synsets[synset_id].words)
    for lexeme in read_camel_lexemes(directory / languages["ar"]["morphology"]):
        links[lexeme.lemma].update(lexeme.glosses)
    core = read_core_words(CORE_WORDS_PATH, config.senses.dictionary_rank_exponent)
    glossary = read_glossaries(directory, set(PRESET_SETTINGS["lexicon"]), wordnet, config)["de"]
    for translations in (glossary.translations, core["de"].translations, core["ar"].translations):
        for word, weights in translations.items():
            links[word].update(weights)
    return {word: set(map(str.lower, english_words)) for word, english_words in links.items()}


def main(directory: str, *sets: str) -> None:
    model, links = ig.load("en-de-ar"), read_links(Path(directory))
    for language, _, path in (argument.partition("=") for argument in sets):
        expected: dict[str, set[str]] = defaultdict(set)
        for line in Path(path).read_text(encoding="utf-8").splitlines()[1:]:
            word, translation = line.split("\t")
            expected[word] |= set(map(str.lower, list_spellings(model["en"], translation)))
        words, hits = [word for word in expected if word in model[language]], defaultdict(list)
        for word, [(translation, _)] in zip(words, model.translate_batch(words, language, "en", 1), strict=True):
            is_linked = any(links.get(key, set()) & expected[word] for key in list_spellings(model[language], word))
            is_correct = any(key.lower() in expected[word] for key in list_spellings(model["en"], translation))
            hits[is_linked].append(is_correct)
        for label, group in (("linked", hits[True]), ("other", hits[False])):
            print(f"{path}, {label}: {100 * sum(group) / max(len(group), 1):.1f} on {len(group):,} words")


if __name__ == "__main__":
    main(*sys.argv[1:])

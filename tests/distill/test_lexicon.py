"""Reading WordNet, its links to other languages, and the glossaries of the presets' build."""

import gzip

import pytest
from glossaries import read_glossaries
from support.mock_teachers import write_wordnet

import interlingual_grounding as ig
from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import read_dictionary, read_wordnet

# Synthetic dictionaries in WikDict's format, by language pair.
FREEDICT_FILES = {
    "deu-pol": "Tor /to:r/ <n, neut>\n1. brama, wrota 2.\nein großer Eingang\n 3.\neine Öffnung\n2. gol\nein Treffer\n"
    "wir /vi:r/\nmy\n",
    "pol-eng": "brama <n>\ngate\nwrota <n>\ngate\ngol <n>\ngoal\nmy <pronoun>\nwe\n",
    "eng-fin": "gate /geit/ <n>\nportti\nportal <n>\nportti\n",
    "deu-fra": "Tor /to:r/ <n, neut>\nporte\nein großer Eingang\n",
    "deu-spa": "Tor /to:r/ <n, neut>\npuerta\nein großer Eingang\n",
    "deu-swe": "",
    "deu-rus": "",
}


@pytest.fixture(scope="module")
def glossaries(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lexicon")
    for pair, text in FREEDICT_FILES.items():
        (directory / f"freedict-{pair}.dict.dz").write_bytes(gzip.compress(f"A title\n\n{text}".encode()))
    (directory / "wn-wikt-fra.tab").write_text("00000001-n\tfra:lemma\tporte\n00000002-n\tfra:lemma\tporte\n")
    (directory / "wn-wikt-spa.tab").write_text("00000001-n\tspa:lemma\tpuerta\n")
    file_names = {path.name for path in directory.iterdir()}
    return read_glossaries(directory, file_names, read_wordnet(write_wordnet(directory)), DistillConfig())


def test_glossary_translates_via_bridge_languages(glossaries):
    assert dict(glossaries["de"].translations["Tor"]) == pytest.approx({"gate": 0.74, "goal": 0.26}, abs=0.01)
    assert glossaries["de"].translations["wir"] == {"we": 1}


def test_glossary_links_synsets_via_bridge_languages(glossaries):
    assert glossaries["de"].senses["Tor"] == {"00000001-n": 1.5, "00000002-n": 0.5}


def test_glossary_keeps_first_definition(glossaries):
    assert glossaries["de"].definitions == {"Tor": "ein großer Eingang"}


def test_glossary_lists_headwords_with_several_sources(glossaries):
    assert glossaries["de"].headword_counts == {"Tor": 3}


def test_glossary_finds_english_synonyms_by_round_trip(glossaries):
    expected = {"portal": 0.5 * 2**-0.35}  # from a total weight of 2
    assert glossaries["en"].translations["gate"] == pytest.approx(expected)


def test_read_wordnet_rejects_other_file(tmp_path):
    (tmp_path / "links.tab").write_text("00000001-n\tspa:lemma\tpan\n")
    with pytest.raises(ig.InputError, match="not WordNet's"):
        read_wordnet(tmp_path / "links.tab")


def test_read_dictionary_reports_malformed_line(tmp_path):
    (tmp_path / "links.tab").write_text("00000001-n\tspa:lemma\tpan\nperro,dog\n")
    with pytest.raises(ig.InputError, match="line 2"):
        read_dictionary([tmp_path / "links.tab"], read_wordnet(write_wordnet(tmp_path)))

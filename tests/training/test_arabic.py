"""The Arabic analyzer of the presets' build, on a few lexemes in Camel Morph's format."""

import pytest
from arabic_lexicon import Analyzer, create_nominal_lexemes, read_camel_lexemes
from support.miniature_inputs import write_camel_morph

from interlingual_grounding.distill.lexicon import Dictionary


@pytest.fixture(scope="module")
def lexemes(tmp_path_factory):
    senses = {word: ["00000001-n"] for word in ("ذهب", "قطة", "كتاب", "الكتاب", "سماء", "عيد")}
    nouns = create_nominal_lexemes(Dictionary(senses, {"كتب": "كتاب"}))
    return [*read_camel_lexemes(write_camel_morph(tmp_path_factory.mktemp("camel"))), *nouns]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("سنذهب", {("ذهب", "verb")}),
        ("بالذهب", {("ذهب", "noun")}),
        ("ذهب", {("ذهب", "verb"), ("ذهب", "noun")}),
        ("يبني", {("بنى", "verb")}),
        ("يبنون", {("بنى", "verb")}),
        ("آكل", {("أكل", "verb")}),
        ("وقطتها", {("قطة", "noun")}),
        ("للكتب", {("كتاب", "noun")}),
        ("الكتاب", {("كتاب", "noun")}),
        ("سمائهم", {("سماء", "noun")}),
        ("الجميلة", {("جميل", "adjective")}),
        ("يعيد", set()),  # a noun takes no verb prefix
        ("الكتابها", set()),  # nor both the article and a pronoun
    ],
)
def test_form_has_expected_analyses(lexemes, form, expected):
    actual = [lexemes[analysis.lexeme_index] for analysis in Analyzer(lexemes).analyze_form(form)]
    assert {(lexeme.lemma, lexeme.word_class) for lexeme in actual} == expected


def test_missing_dots_count_as_misspelling(lexemes):
    assert [Analyzer(lexemes).analyze_form(form)[0].is_misspelled for form in ("قطة", "قطه")] == [False, True]


def test_glosses_lose_auxiliaries_and_parentheses(lexemes):
    glosses = {lexeme.lemma: lexeme.glosses for lexeme in lexemes}
    assert (glosses["بنى"], glosses["جميل"]) == (("build", "erect"), ("beautiful",))

import numpy as np
import pytest
from support.generators import create_random_table

import interlingual_grounding as ig
from interlingual_grounding import InputError


@pytest.mark.parametrize(
    ("language", "words", "query", "parts"),
    [
        ("de", "hund korb haus", "Hundekorb", ("hund", "korb")),
        ("de", "arbeit zimmer tür", "Arbeitszimmertüren", ("arbeit", "zimmer", "tür")),
        ("de", "haus tür schlüssel", "Haustuerschluessel", ("haus", "tür", "schlüssel")),
        ("en", "he will hell", "he'll", ("he", "will")),
        ("en", "she would shed", "SHE´D", ("she", "would")),
        ("en", "will not won wont t", "won’t", ("will", "not")),
        ("en", "should not have", "shouldn't've", ("should", "not", "have")),
        ("en", "do not know don t", "don't know", ("do", "not", "know")),
        ("en", "it its s", "it's", ("it",)),
        ("en", "Hawaii", "Hawai'i", ("Hawaii",)),
        ("de", "geht s", "geht's", ("geht",)),
        ("ar", "كتاب قلم", "وبالكتاب", ("كتاب",)),
        ("ar", "سيارة قلم", "سيارتهم", ("سيارة",)),
        ("en", "run happy", "running", ("run",)),
        ("en", "not happy", "unhappiness", ("not", "happy")),
        ("en", "not drinkable", "undrinkable", ("not", "drinkable")),
        ("en", "not sauce", "sauceless", ("not", "sauce")),
        ("en", "not toxic non", "nontoxic", ("not", "toxic")),
        ("de", "nicht trinkbar", "untrinkbare", ("nicht", "trinkbar")),
        ("de", "nicht gluten frei", "glutenfreies", ("nicht", "gluten")),
        ("en", "GPU run", "GPUs", ("GPU",)),
        ("en", "inflammation", "neuroinflammation", ("inflammation",)),
        ("en", "10 100 1000", "300", ("100", "1000")),
        ("en", "40 km", "40km", ("40", "km")),
        ("en", "hot dog", "hot dog", ("hot", "dog")),
        ("en", "the rapist therapist", "the rapist", ("the", "rapist")),
        ("en", "us USA", "U.S.", ("USA",)),
        ("en", "uk UK", "U.K.", ("UK",)),
        ("en", "sea gull seagull", "sea gull", ("seagull",)),
        ("en", "e mail email", "e-mail", ("email",)),
        ("en", "hot dog hot_dog", "hot dog", ("hot_dog",)),
    ],
)
def test_unknown_words_are_composed(language, words, query, parts):
    table = create_random_table(words.split(), language=language)
    match = table.match(query)
    assert (match.status, match.parts) == ("composed", parts)
    np.testing.assert_allclose(table.embed([query])[0], np.array(match.weights) @ table[parts], atol=1e-6)
    with pytest.raises(KeyError, match=query):
        table[query]


def test_transliterated_umlaut_needs_no_composition():
    table = create_random_table(["Müller", "Mueller", "Käse", "Steuererklärung"], language="de")
    for typed, word in {"Kaese": "Käse", "STEUERERKLAERUNG": "Steuererklärung", "mueller": "Mueller"}.items():
        assert table.match(typed, compose=False)[:2] == ("normalised", (word,))


def test_word_without_known_part_is_missing():
    table = create_random_table(["dog", "cat"])
    with pytest.raises(KeyError, match="xqzvw"):
        table.embed(["dog", "xqzvw"])
    assert np.isnan(table.embed(["dog", "xqzvw", "", "?"], missing="nan")).all(1).tolist() == [False, True, True, True]
    np.testing.assert_allclose(table.embed(["xqzvw"], missing="mean")[0], table.vectors.mean(0), atol=1e-6)
    with pytest.raises(InputError, match="missing"):
        table.embed(["dog"], missing="zero")


@pytest.mark.parametrize(
    ("language", "words", "query"),
    [
        ("de", "Katze Sattel", "Tatze"),
        ("ar", "نهاية", "نفاية"),
        ("de", "schwul", "schwup"),
        ("de", "br cke", "Br¸cke"),
        ("en", "drinkable", "undrinkable"),  # with no word for the negation
        ("en", "drinkable", "un-drinkable"),
        ("en", "10 100", "5000"),
        ("en", "am a m", "A.M."),
    ],
)
def test_doubtful_word_is_missing(language, words, query):
    assert create_random_table(words.split(), language=language).match(query).status == "missing"


def test_correction_and_composition_follow_their_arguments():
    table = create_random_table(["elephant", "run"])
    assert table.match("elepahnt").status == "missing"
    assert table.match("elepahnt", correct=True)[:2] == ("corrected", ("elephant",))
    german = create_random_table(["Fahrrad", "fahr", "ARD"], language="de")
    assert german.match("Fahrard", correct=True).parts == ("Fahrrad",)
    assert table.similarity("elepahnt", "elephant", correct=True) == pytest.approx(1)
    with pytest.raises(KeyError, match="running"):
        table.similarity("running", "run", compose=False)


def test_null_word_is_missing_or_named():
    table = create_random_table(["dog", "nan"])
    assert np.isnan(table.embed(["dog", None, np.nan], missing="nan")).all(1).tolist() == [False, True, True]
    with pytest.raises(InputError, match=r"words\[1\]"):
        table.embed(["dog", np.nan])


def test_regional_code_keeps_language_rules():
    assert create_random_table(["schon", "schoen"], language="de-AT").match("schön")[:2] == ("normalised", ("schoen",))
    assert create_random_table(["قلم", "أسد"], language="ar_EG").find_row("اسد") == 1


@pytest.fixture(scope="module")
def preset():
    return ig.load()


@pytest.mark.parametrize(
    ("language", "query", "expected"),
    [
        ("en", "19.99", ("19", "20")),
        ("en", "1/2", ("0", "1")),
        ("en", "1,000", ("1000",)),
        ("en", "-5", ()),
        ("de", "2,5", ("2", "3")),
        ("de", "1.000", ("1000",)),
        ("de", "Lotterielos", ("Lotterie", "Los")),
        ("de", "Ententeich", ("Enten", "Teich")),
        ("en", "inpainting", ()),
        ("de", "banalist", ()),
        ("de", "kommenshow", ()),
        ("de", "verbessegelst", ()),
    ],
)
def test_preset_composes_only_sound_analyses(preset, language, query, expected):
    assert preset[language].match(query).parts == expected

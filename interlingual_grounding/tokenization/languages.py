"""Each language's spelling rules, morphology, names and prompts. A language without a record gets the defaults."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

from ..errors import InputError
from .morphology import ADJECTIVES, NOUNS, WordClass, classify_german_word


@dataclass(frozen=True)
class Morphology:
    """A language's affixes in their normal form, separated by spaces. `a>b` means that `a` replaced `b`."""

    inflections: str = "s es"  # endings that leave the meaning as it is
    derivations: str = ""  # endings that make a related word
    prefixes: str = ""  # that make a related word
    negations: str = ""  # prefixes that make the opposite
    adjective_negations: str = ""  # those among them that attach only to adjectives and their derivatives
    adjective_endings: str = ""  # the endings of such words
    privatives: str = ""  # endings that make the opposite
    not_word: str = ""  # the word that stands for a negating affix among a word's parts
    clitics: str = ""  # prefixes that leave a word's meaning and translation as they are
    article: str = ""  # the one among them that dictionaries write too
    enclitics: str = ""  # attached pronouns
    links: str = ""  # letters between the parts of a compound
    compounds: bool = True
    head_weight: float = 1.0  # of a compound's last part
    respellings: str = ""  # between two accepted spellings of one word
    function_words: str = ""  # never a stem or a part of a compound
    # For a cased table with lemmas: a word's classes, and suffixes with the classes that they attach to and produce.
    classify_word: Callable[[str, str, Mapping[str, int]], WordClass] | None = None
    suffix_classes: tuple[tuple[str, WordClass, WordClass], ...] = ()
    doubles_consonants: bool = True  # before a suffix, as in "running"


@dataclass(frozen=True)
class Negation:
    """How a query negates a phrase. Patterns are regular expressions, and lists are normal forms between spaces."""

    negator: str = "(?!)"  # matches the normal forms of a word and of the next one, each followed by a space
    final_negator: str = ""  # negates the preceding word at the end of a clause: der Hund schwimmt nicht
    head: str = "(?!)"  # a word, as typed, that is the last of its phrase
    verb: str = "(?!)"  # a normal form that begins a new phrase if another word follows it
    function_words: str = ""  # begin a phrase
    conjunctions: str = ""  # join negated phrases. The first is "and"


@dataclass(frozen=True)
class Language:
    """A language's text rule, morphology, names and prompts."""

    names: tuple[str, ...] = ()  # what a column of its captions may be called, in lower case
    is_bundled: bool = False  # whether the presets have its vectors
    before_case: Mapping[str, str] = field(default_factory=dict)  # replaced before case is folded
    same_letters: Mapping[str, str] = field(default_factory=dict)  # replaced after it
    transliterations: Mapping[str, str] = field(default_factory=dict)  # how letters are typed on other keyboards
    morphology: Morphology = Morphology()
    short_forms: str = ""  # contractions and abbreviations with their expansions, in which `+` is a space
    rewrites: tuple[tuple[str, str], ...] = ()  # regular expressions and their replacements, applied before splitting
    negation: Negation = Negation()
    articles: str = ""  # those that never precede a first name
    decimal_mark: str = "."
    capitalizes_nouns: bool = False
    donor_languages: tuple[str, ...] = ("en",)  # languages whose words contaminate its frequency list
    foreign_letters: str = ""  # of its script, but not of its spelling
    prompt: str = "{word}"  # in which a sentence encoder reads a word as one of this language
    noun_prompt: str = ""  # instead, for a word with a capital
    # The same for the image-text model. The word must be its fourth or fifth token, for the teacher's batching.
    image_prompt: str = "a photo of a {word}."


def parse_short_forms(short_forms: str) -> Iterator[tuple[bool, str, str]]:
    """Yield whether each short form is a suffix, its regular expression, and its expansion."""
    for short_form, _, expansion in (item.partition(">") for item in short_forms.split()):
        pattern = short_form.replace(".", r"\.").replace("'", "['`]")
        yield expansion[:1] in ("+", ""), pattern, expansion.replace("+", " ")


LANGUAGE_RECORDS = {
    "en": Language(
        names=("english", "englisch", "eng"),
        is_bundled=True,
        morphology=Morphology(
            inflections="s es ies>y ves>f ed ed>e ied>y ing ing>e est est>e iest>y ier>y",
            derivations="er er>e or or>e ly ily>y ly>le ally ness iness>y ment ful able able>e ible ability>able "
            "ibility>ible ity ity>e ion ion>e ation ation>e ive ive>e ive>ion ist ist>e ist>y ist>ism ism ism>e ize "
            "ize>y ise ise>ize al al>e ical>y ic ic>y ous ous>e ish y y>e ship hood like ance ance>e ence ence>ent "
            "ance>ant ency>ent ward wise",
            prefixes="re pre post over under co sub super inter semi out",
            negations="un non in im ir il dis de mis anti",
            privatives="less",
            not_word="not",
            respellings="our>or is>iz tre>ter",
            adjective_negations="in im ir il",
            adjective_endings="ble bly al ent ant ate ive ous ic ar ite ile ure ly ity ence ency ance acy ness ed",
            function_words="the and but that this these those with was were are has had have been its you your she her "
            "him his they them their our who which than then not nor would could should does did",
            head_weight=1.2,
        ),
        short_forms=(
            "won't>will+not can't>can+not shan't>shall+not ain't>is+not n't>+not 'll>+will 're>+are 've>+have 'm>+am "
            "'d>+would 's U.S.>USA e.g.>for+example i.e.>that+is"
        ),
        negation=Negation(
            negator=r"(no|not|without|never|neither|except|excluding) (?!only |just )",
            head=r"\w+[^s']s|people|men|women|children",
            verb=r"\w{3,}ing",
            function_words="a an the any but with in on at by near under over behind beside inside outside during "
            "while just only is are who that which",
            conjunctions="and or nor",
        ),
        articles="a an the",
        donor_languages=("es", "fr", "de", "it"),
    ),
    "de": Language(
        names=("german", "deutsch", "deu", "ger"),
        is_bundled=True,
        transliterations={"ä": "ae", "ö": "oe", "ü": "ue"},
        morphology=Morphology(
            inflections="e n s en er es em ern ens nen st ste sten ster stes t>en te>en ten>en st>en et>en e>en t>n "
            "te>n nd>n nde>n nden>n nder>n ndes>n ndem>n",
            derivations="in innen ung>en ung>n ungen>ung heit keit chen lein lich isch ig bar>en haft er>en",
            prefixes="ge be ver er zer ab an auf aus ein mit nach um vor zu",
            negations="un nicht ent miss anti",
            privatives="los slos frei sfrei",
            not_word="nicht",
            links="s es n en e er",
            function_words="der die das den dem des eine einen einem einer eines ich mich mir dich dir sie ihr ihm ihn "
            "ihnen wir uns euch sich man mein meine dein deine seine seinen ihre ihren unser diese dieses "
            "dieser diesen diesem wer wen wem was wie warum und oder aber dass wenn weil als denn doch "
            "auch nur noch schon dann sehr "
            "ist bin bist sind war waren sei hat hab habe hast haben hatte wird wurde kann muss soll darf von vom zum "
            "nen nem ner zur beim ins für bis seit kein keine hier dort nun nie",
            classify_word=classify_german_word,
            suffix_classes=(
                ("e s en er es ern ens nen", WordClass.NOUN, WordClass.NOUN_FORM),
                ("s", WordClass.INFINITIVE, WordClass.NOUN_FORM),  # des Verlassens
                ("n ungen>ung", NOUNS, WordClass.NOUN_FORM),
                ("e en er es em st ste sten ster stes", WordClass.ADJECTIVE, WordClass.ADJECTIVE_FORM),
                ("t>en te>en ten>en et>en t>n te>n", WordClass.INFINITIVE | NOUNS, WordClass.FINITE_VERB | ADJECTIVES),
                ("st>en e>en", WordClass.INFINITIVE, WordClass.FINITE_VERB),
                ("nd>n bar>en", WordClass.INFINITIVE, WordClass.ADJECTIVE),
                ("nde>n nden>n nder>n ndes>n ndem>n", WordClass.INFINITIVE, WordClass.ADJECTIVE_FORM),
                ("ung>en ung>n er>en", WordClass.INFINITIVE, WordClass.NOUN),
                ("heit keit", WordClass.ADJECTIVE, WordClass.NOUN),
                ("in innen chen lein", WordClass.NOUN, WordClass.NOUN),
                ("lich isch ig haft", WordClass.NOUN, WordClass.ADJECTIVE),
                ("lich", WordClass.ADJECTIVE, WordClass.ADJECTIVE),  # grünlich
            ),
            doubles_consonants=False,
            head_weight=1.5,
        ),
        short_forms="'s 'n 'm z.B.>zum+Beispiel d.h.>das+heißt u.a.>unter+anderem",
        rewrites=(
            (r"(\pL)(?:[*:_·]|/-?)([iI]n(?:nen)?)($|\PL)|(\pL)\((in(?:nen)?)\)", r"\1\2\3\4\5"),  # Kund:innen
        ),
        negation=Negation(
            negator="(ohne|nicht|kein(e[mnrs]?)?|nie|weder|ausser) (?!nur )",
            final_negator="nicht",
            head=r"[A-ZÄÖÜ]\w+",
            function_words="ein eine einen einem der die das den dem aber sondern mit in im auf an am bei beim neben "
            "unter über hinter vor während nur ist sind",
            conjunctions="und oder noch",
        ),
        articles="ein eine einen einem einer eines",
        decimal_mark=",",
        capitalizes_nouns=True,
        prompt="sehr {word}",
        noun_prompt="ein {word}",
        image_prompt="ein foto von {word}.",
    ),
    "ar": Language(
        names=("arabic", "arabisch", "ara", "arb", "عربي", "العربية"),
        is_bundled=True,
        # Writers drop the hamza of an alef and the dots of a final letter; Persian keyboards give other yeh and kaf.
        same_letters=dict(zip("أإآٱىیکة٠١٢٣٤٥٦٧٨٩", "ااااييكه0123456789", strict=True)),
        morphology=Morphology(
            inflections="ا ان ين ون وا ات ات>ه ت تان>ه تين>ه",
            derivations="يه يه>ي",
            prefixes="ي ت ن ت>ي ن>ي ا>ي",
            negations="لا اللا>ال",
            not_word="غير",
            clitics="ال و ف ب ل ك س وال فال بال كال لل>ال ولل>ال وب ول وبال",
            article="ال",
            enclitics="ه ها هم هن هما ك كم كما نا ي ني ته>ه تها>ه تهم>ه تي>ه تك>ه تنا>ه",
            compounds=False,
        ),
        negation=Negation(
            negator="و?(بدون|دون|بلا|ب?غير|ليست?|لا|عدا|باستثناء) (?!فقط )|خال(ي|يه)? من ",
            head=r"\w+",  # adjectives follow it
            function_words="من اي يوجد توجد فيه فيها هناك لكن ولكن بل مع في علي عند قرب بجانب تحت فوق خلف امام داخل",
            conjunctions="و او ولا",
        ),
        donor_languages=("fa", "ur"),
        foreign_letters="پچژگکیےٹڈڑںھہۀ",
        prompt="هذا {word}",
        image_prompt="هذه هي صورة : {word}.",
    ),
    "es": Language(
        names=("spanish", "spanisch", "español", "spa"), decimal_mark=",", image_prompt="una foto de un {word}."
    ),
    "fr": Language(
        names=("french", "französisch", "français", "fra"), decimal_mark=",", image_prompt="une photo de {word}."
    ),
    "tr": Language(
        names=("turkish", "türkisch", "türkçe", "tur"),
        before_case={"I": "ı", "İ": "i"},
        morphology=Morphology(inflections="lar ler ı i u ü a e da de ta te dan den ın in un ün sı si"),
        decimal_mark=",",
        image_prompt="bu bir fotoğraf : {word}.",
    ),
}
BUNDLED_LANGUAGES = tuple(code for code, record in LANGUAGE_RECORDS.items() if record.is_bundled)
PRESETS = tuple(
    "-".join(codes) for size in range(len(BUNDLED_LANGUAGES)) for codes in combinations(BUNDLED_LANGUAGES, size + 1)
)
_DEFAULT_RECORD = Language()


@cache
def get_language_record(language: str) -> Language:
    """Return the record of a language, which its regional varieties, such as `de_AT`, share."""
    return LANGUAGE_RECORDS.get(language.partition("_")[0], _DEFAULT_RECORD)


def check_language(code: str) -> str:
    """Validate a language code, and return it as the package writes it: `de-AT` becomes `de_AT`."""
    if not isinstance(code, str) or not re.fullmatch("[a-z]{2,3}(_[A-Za-z0-9]{1,8}|-[A-Z0-9][A-Za-z0-9]{1,7})?", code):
        raise InputError(f"{code!r} is not a language code such as 'en', 'de' or 'pt_BR'.")
    return code.replace("-", "_")


def split_languages(combination: str) -> list[str]:
    """Split a combination such as `en-de` into codes. A region starts with a capital or a digit, as in `en-de-AT`."""
    return [check_language(code) for code in re.split("-(?![A-Z0-9])", combination)]

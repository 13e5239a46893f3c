"""Score a model on everyday words, for the table in docs/presets.md.

python benchmarks/everyday_words.py MULTIPIC COLORS [MODEL]

MULTIPIC is a directory with en-de/multipic.tsv and the like, and COLORS a TSV of objects and their usual colors.
"""

import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import interlingual_grounding as ig
from interlingual_grounding.distill.vocabulary import list_spellings

# These lists are model-labelled. MORE_FALSE_FRIENDS was not used to choose any setting.
# An item is a German word, a colon, and its accepted English translations.
ESZETT = """Straße:street,road groß:big,large,great weiß:white süß:sweet,cute draußen:outside,outdoors
Größe:size Gruß:greeting Soße:sauce,gravy schließen:close,shut beißen:bite gießen:pour,water schießen:shoot
fließen:flow genießen:enjoy reißen:tear,rip Großvater:grandfather Großmutter:grandmother Fußball:football,soccer
Strauß:bouquet,ostrich Gefäß:vessel,container fleißig:diligent,industrious,hardworking Fußboden:floor dreißig:thirty
barfuß:barefoot Maßnahme:measure,action Spieß:spit,skewer,spear Ruß:soot Floß:raft stoßen:push,bump,shove
Reißverschluss:zipper,zip Meißel:chisel regelmäßig:regular,regularly Fußgänger:pedestrian Eiweiß:protein,albumen
außerdem:besides,moreover,furthermore schließlich:finally,eventually Kloß:dumpling Schoß:lap Gießkanne:watering_can
Grieß:semolina"""
FALSE_FRIENDS = """Gift:poison Kind:child Brief:letter Boot:boat Bad:bath,bathroom Wand:wall Tag:day
Not:need,distress,emergency
Mist:manure,dung,crap Stern:star Rock:skirt Tier:animal Tod:death Chef:boss Fabrik:factory Handy:mobile_phone,cellphone
bekommen:get,receive eventuell:possibly,maybe,perhaps aktuell:current sensibel:sensitive brav:good,well-behaved,obedient
Hose:trousers,pants,trouser Kost:food,fare,diet Rente:pension Dose:can,tin Lack:varnish,lacquer Last:load,burden
Wetter:weather Bank:bank,bench hell:bright,light arm:poor Gymnasium:high_school,secondary_school,grammar_school
Kittel:smock,coat Ort:place Regal:shelf Sage:legend,myth See:lake Stock:stick Tasche:bag,pocket Wange:cheek"""
MORE_FALSE_FRIENDS = """Angel:fishing_rod,rod Billion:trillion blamieren:embarrass,disgrace,humiliate Brand:fire,blaze
Dom:cathedral Fall:case Fang:catch fern:far,distant Gang:corridor,hallway,aisle,gait,gear genial:brilliant,ingenious
Glut:ember,embers,glow Grab:grave,tomb Helm:helmet Kaution:deposit,bail Kraft:strength,force,power Lied:song
Lager:camp,warehouse,storage List:cunning,trick,ruse Lokal:pub,restaurant,bar Mappe:folder,portfolio Mode:fashion
Mörder:murderer,killer Pickel:pimple Probe:rehearsal,sample,test Prospekt:brochure,leaflet Rind:cattle,cow,beef
Roman:novel Rezept:recipe,prescription Sekt:champagne,sparkling_wine Smoking:tuxedo,dinner_jacket spenden:donate
Stapel:stack,pile sympathisch:likable,likeable,nice Tablett:tray Taste:key,button toll:great,awesome,fantastic
Wall:rampart,embankment winken:wave Unternehmer:entrepreneur konsequent:consistent,consistently"""
# The parts of German pseudowords.
_ONSETS = "b d f g k l m n p r s t w z bl br dr fl fr gl gr kl kr pf pl schl schm schn schw sp st tr"
_VOWELS, _CODAS = "a e i o u ä ö ü au ei", "b ck f l lt m mp n nd nk p r rb rk rt s sch st tz"
_ENDINGS = "e en er el ig ung um"


def read_rows(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()[1:]]


def score_translations(
    model: ig.GroundedVectors, dictionary: dict[str, set[str]], source: str, target: str, topn: int
) -> float:
    """Return the percentage of words with a correct lemma among `topn` translations. Words without a vector fail."""
    table, words = model[target], [word for word in dictionary if model[source].match(word).rows]

    def list_folded_spellings(word: str) -> set[str]:
        return set(map(str.casefold, list_spellings(table, word)))

    correct_count = 0
    for word, ranking in zip(words, model.translate_batch(words, source, target, topn), strict=True):
        expected = set().union(*map(list_folded_spellings, dictionary[word]))
        correct_count += any(list_folded_spellings(translation) & expected for translation, _ in ranking)
    return 100 * correct_count / len(dictionary)


def score_multipic(model: ig.GroundedVectors, path: Path, source: str, target: str) -> str:
    pairs, dictionary = read_rows(path), defaultdict(set)
    for word, translation in pairs:
        if word in model[source] and translation in model[target]:
            dictionary[word].add(translation)
    accuracy = score_translations(model, dictionary, source, target, 1)
    return f"{accuracy:.1f} on {len(dictionary)} of {len(dict(pairs))} words"


def score_word_list(model: ig.GroundedVectors, word_list: str) -> float:
    """Score the top three English translations of the German words in one of the lists above."""
    items = (item.split(":") for item in word_list.split())
    dictionary = {word: set(translations.replace("_", " ").split(",")) for word, translations in items}
    return score_translations(model, dictionary, "de", "en", 3)


def measure_prefix_overlap(table: ig.WordVectors) -> float:
    """Return the percentage of frequent words' neighbors that start with the same three letters as the word."""
    words = [word for word in table.words[100:3000:5] if len(word) > 3]
    rankings = zip(words, table.most_similar_batch(words), strict=True)
    return 100 * np.mean([word[:3].lower() == other[:3].lower() for word, ranking in rankings for other, _ in ranking])


def measure_composed_pseudowords(table: ig.WordVectors) -> float:
    """Return the percentage of random German pseudowords that get a vector."""
    rng, syllable = random.Random(0), (_ONSETS, _VOWELS, _CODAS)
    templates = [syllable, (*syllable, _ENDINGS), (*syllable, _ENDINGS), syllable * 2]
    pseudowords = {"".join(rng.choice(slot.split()) for slot in rng.choice(templates)) for _ in range(2000)}
    return 100 * np.mean([bool(table.match(word).rows) for word in pseudowords if word not in table])


def score_object_colors(table: ig.WordVectors, path: Path) -> float:
    """Return the percentage of objects whose nearest color word is their usual color."""
    objects, expected_colors = zip(*read_rows(path), strict=True)
    colors = sorted(set(expected_colors))
    cosines = table.embed(objects, "mean") @ np.array([table.get_vector(color, norm=True) for color in colors]).T
    return 100 * np.mean(np.array(colors)[cosines.argmax(1)] == expected_colors)


def main(multipic_directory: str, colors_path: str, model_name: str = "en-de-ar") -> None:
    model = ig.load(model_name)
    for language in model:
        for source, target in (("en", language), (language, "en")):
            if (path := Path(multipic_directory, f"{source}-{target}", "multipic.tsv")).exists():
                print(f"MultiPic {source}-{target}: {score_multipic(model, path, source, target)}")
    print(f"Words with ß: {score_word_list(model, ESZETT):.1f}")
    print("False friends:", *(f"{score_word_list(model, words):.1f}" for words in (FALSE_FRIENDS, MORE_FALSE_FRIENDS)))
    overlaps = (f"{language} {measure_prefix_overlap(model[language]):.1f}" for language in model)
    print("Same first three letters:", *overlaps)
    print(f"Pseudowords with a vector: {measure_composed_pseudowords(model['de']):.1f}")
    print(f"An object's color: {score_object_colors(model.visual['en'], Path(colors_path)):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

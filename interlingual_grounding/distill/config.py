"""Every setting of distillation, with its reason. docs/presets.md describes the stages that they belong to.

A Zipf value is the log10 of a frequency per billion words: "the" has 7.7, "apple" 4.8 and "zucchini" 2.9. A weight is
relative to the unit vector to which its term is added. The values were chosen on the tune sets.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Ramp:
    """A factor that is 0 at `start`, 1 at `end`, and linear in between. `start` may be the larger one."""

    start: float
    end: float

    def __call__(self, values: Any) -> Any:
        return np.clip((values - self.start) / (self.end - self.start), 0, 1)


@dataclass(frozen=True)
class SpellingConfig:
    """Which keys of a frequency list are words, and how they are spelled."""

    min_unlisted_zipf: float = 2.9  # a rarer word that no list contains is more often noise than a name
    min_unlisted_short_zipf: float = 3.4  # the same for up to three letters, which occur by chance
    foreign_zipf_gap: float = 0.78  # a word that is six times as frequent in a donor language belongs to that one
    common_foreign_zipf_gap: float = 1.38  # a common word, such as German "hat", may be a common one there too
    common_zipf: float = 4.5  # above this, a word is common in that sense
    min_english_homograph_zipf: float = 3.5  # short English words occur in other languages by chance
    transliteration_zipf_gap: float = 0.5  # "fuer" is rarer than "für" by at least this
    default_capitalized_frequency: float = 0.1  # relative to the lowercase spelling, if there are no cased counts
    common_noun_preference: float = 9.0  # in English, users mean "apple", although "Apple" is more frequent
    # A second spelling is a word of its own with this fraction of the occurrences, or the lower one and new senses.
    lowercase_fractions: tuple[float, float] = (0.2, 0.06)  # some writers never capitalize
    noun_fractions: tuple[float, float] = (0.25, 0.1)  # any word is capitalized at the start of a sentence
    name_fraction: float = 0.45  # the same where only names are capitalized
    variant_fraction: float = 0.3  # for other letters, as in Masse and Maße
    eszett_fraction: float = 0.1  # lower, since Swiss writers and keyboards replace ß
    min_name_capitalization: float = 0.85  # of its occurrences; an interjection often starts a sentence
    max_capitalized_zipf: float = 6.3  # a more frequent word is a function word, whatever its case
    min_name_uses: int = 5  # in WordNet's tagged corpus, for a name that is spelled like a common word
    second_spelling_range: tuple[float, float] = (0.05, 0.5)  # bounds a second spelling's share of the frequency


@dataclass(frozen=True)
class VocabularyConfig:
    """The words that are added to the most frequent ones."""

    background_word_count: int = 2500  # pads a user's short list, whose mean would otherwise be its topic
    noun_search_factor: int = 5  # rare concrete nouns are searched for among this many times `size` words
    noun_penalty: float = 0.1  # of the ridge regression that predicts their visualness
    min_noun_visualness: float = 0.55  # of such a noun, as predicted from the first teacher
    min_caption_count: int = 3  # a phrase in fewer captions may be an accident, and an Arabic word a typing error
    min_source_count: int = 3  # a headword of fewer dictionaries and frequency lists is obscure
    english_zipf_gap: float = 1.0  # a headword that is this much more frequent in English is English: "not", "want"
    # Most of WordNet's entries are not in use. These are the minimum frequencies of one that its corpus lacks.
    min_wordnet_zipf: float = 1.3
    min_wordnet_name_zipf: float = 2.0
    min_wordnet_phrase_zipf: float = 2.3  # of every word of the phrase
    # A phrase is rarer than its rarest word by this much, and by 1 more if only WordNet lists it.
    phrase_zipf_gap: float = 1.5
    max_phrase_zipf: float = 2.5
    attested_phrase_zipf: float = 3.0  # for a phrase that recurs in captions or WordNet's corpus, as "ice cream" does
    min_zipf: float = 1.0  # for a word that the frequency list lacks
    min_tagged_fraction: float = 0.05  # "days" is a form of "day", since its tagged senses cover less of its count


@dataclass(frozen=True)
class SenseConfig:
    """Sense probabilities and synset embeddings."""

    tagged_corpus_size: int = 400_000  # the approximate token count of the corpus in which WordNet counts senses
    default_zipf: float = 2.0  # of a phrase, or of a word that the frequency list lacks
    # An English sense's weight is (count + rank_count * rank ** -rank_exponent) ** count_exponent.
    rank_count: float = 2.0  # most senses have no count, and WordNet still orders them
    rank_exponent: float = 1.5
    count_exponent: float = 0.7  # the corpus is small and dated, so its counts are flattened
    other_case_weight: float = 0.3  # of the senses of "Apple" for "apple", if the vocabulary has only one
    concrete_salience: float = 2.1  # an isolated word evokes a concrete sense more often than running text does
    noun_salience: float = 1.3  # and any other noun
    # WordNet covers a word if it has this fraction of the expected count. It lists "it" only as a technology.
    min_count_fraction: float = 0.05
    count_smoothing: float = 3.0  # a rare word has no count by chance
    member_reliability: Ramp = Ramp(1, 4)  # by Zipf value: teachers embed a rare word by its spelling alone
    min_member_reliability: float = 0.15
    gloss_weight: float = 0.7  # a synset's definition depends little on spelling
    gloss_penalty: float = 0.05  # of the ridge regression from definitions to words
    related_weight: float = 0.6  # of hypernyms, similar adjectives and derived words
    antonym_weight: float = 0.45  # subtracted, since teachers and corpora place antonyms as near as synonyms
    # In another language, a sense's weight is English frequency ** exponent * exp(scale * cosine with the word).
    link_prior_exponent: float = 0.35
    link_cosine_scale: float = 5.0
    synset_frequency_smoothing: float = 30.0  # per billion words, for a synset without a frequent word
    coverage_ratio: float = 100.0  # senses cover a word that is at most this many times as frequent as they are
    # The same for the senses of a translation, where the cosine is with the word's context.
    translation_prior_exponent: float = 0.3
    translation_cosine_scale: float = 18.0
    divergence: Ramp = Ramp(0.97, 0.8)  # by the cosine of the selected and the usual sense, which then replaces it
    definition_content: Ramp = Ramp(6.2, 4.5)  # by Zipf value: a definition's function words are ignored
    definition_half_position: float = 6.0  # its first words name the hypernym, so later ones count less
    definition_penalty: float = 0.1  # of the ridge regression from definitions to their words
    bridge_damping: float = 0.35  # the total weight of n bridge languages is n ** (1 - this)
    dictionary_rank_exponent: float = 1.5  # a dictionary lists a word's usual sense first


@dataclass(frozen=True)
class TextConfig:
    """Text embeddings, and their projection from another language to the English space."""

    anchor_count: int = 10_000  # the most frequent English lemmas, on which regressions from teachers are fitted
    projection_penalty: float = 0.15  # of those ridge regressions
    whitening_strength: float = 0.7  # regression shrinks uncertain directions, which makes all words more similar
    reduction_whitening_strength: float = 0.3  # keeps a few topics from dominating the principal axes
    inflections_weight: float = 4.0  # in a lemma's teacher embedding; they reduce noise as extra prompts do
    inflection_offset_weight: float = 0.6  # of the difference between an inflection and its lemma
    inflection_penalty: float = 0.3  # of the ridge regression that gives that difference
    # A teacher embeds an unknown word by its first letters, so part of their group's mean is removed from a rare word.
    spelling_bias_weight: float = 0.3
    spelling_bias_rarity: Ramp = Ramp(5, 2.5)
    prefix_lengths: tuple[int, ...] = (3, 4)
    prefix_group_smoothing: float = 3.0  # the mean of a small group is unreliable
    # A word's senses have a weight of 1, and more where the teachers are unreliable.
    sense_rarity: Ramp = Ramp(3.5, 1.5)  # 1 more for a rare word
    sense_disagreement: Ramp = Ramp(0.5, 0)  # by the cosine of the word and its senses
    sense_disagreement_weight: float = 2.0
    foreign_sense_weight: float = 0.65  # lower than in English, because other dictionaries do not rank senses
    indirect_link_weight: float = 0.35  # of a link to a synset through a bridge language
    context_teacher_weight: float = 0.6  # in the context that selects a translation's sense
    definition_weight: float = 0.6
    glossary_discount: float = 0.5  # for frequent words, which the teachers know
    glossary_frequency: Ramp = Ramp(3.5, 5)
    min_coverage: float = 0.5  # of a word's use by its senses or translations, for it to be a regression's example
    core_translation_weight: float = 3.0  # of the core glossary's translations, which replace a dictionary's
    core_fraction: float = 0.6  # of a common word's final vector, so that it is the nearest to its translation
    content_core_factor: float = 0.33  # scales those two for a content word, which has further senses to keep
    alternative_core_fraction: float = 0.4  # lower, so that the usual word of a meaning comes first


@dataclass(frozen=True)
class VisualnessConfig:
    """Visualness, from 0 to 1."""

    penalty: float = 0.05  # of the ridge regression from text embeddings
    translation_weight: float = 0.4  # of the visualness of a word's translations, against that regression
    function_word_zipf: Ramp = Ramp(4.8, 5.8)  # a word this frequent that has no senses is a function word
    foreign_zipf_shift: float = 0.4  # other dictionaries lack more content words than WordNet does
    unlinked_zipf_shift: float = 1.0  # without a dictionary, even "man" has no senses
    minimum: float = 0.02  # a visual vector of length 0 could not be trained


@dataclass(frozen=True)
class VisualConfig:
    """Visual embeddings, and their transfer from English."""

    dim: int = 256  # further axes of the teacher mostly encode spelling
    always_encoded_count: int = 5000  # the teacher encodes this many most frequent lemmas, whatever their visualness
    min_encoded_visualness: float = 0.66  # and rarer lemmas above this; the rest are skipped for speed
    neighbor_count: int = 30  # of the words whose visual embeddings are averaged
    neighbor_cosine_scale: float = 12.0  # they are weighted by softmax(scale * cosine)
    transfer_cosine_scale: float = 16.0  # sharper across languages, where the nearest word is a translation
    sense_weight: float = 1.5  # against those neighbors
    translation_weight: float = 0.7
    min_synset_confidence: float = 0.3  # of a synset that is no word's main sense
    # The teacher is less accurate outside English, so its weight rises with its cosine to the transferred embedding.
    teacher_weight: float = 0.25
    agreement_weight: float = 1.1
    initial_encoder_weight: float = 0.3  # of the untrained encoder, since a new language's embeddings are untrained


@dataclass(frozen=True)
class EnglishTextConfig:
    """The presets' English text embeddings and visualness, from which all other languages take theirs."""

    teacher_weight: float = 1.3  # of the monolingual teacher, which is the best of the three on English
    third_teacher_penalty: float = 0.1  # of the regression that predicts that teacher's embeddings of rare lemmas
    teacher_dim: int = 384  # the concatenated embeddings are reduced to this first, to save memory
    semantic_dim: int = 224  # further axes of the teachers mostly encode spelling
    synonym_weight: float = 0.5  # of the synonyms that round-trip translation finds
    # The visualness of a sense by WordNet's lexicographer file.
    category_visualness: tuple[tuple[float, tuple[int, ...]], ...] = (
        (1.0, (5, 6, 8, 13, 17, 20)),  # animals, artifacts, body parts, food, natural objects, plants
        (0.7, (27,)),  # substances
        (0.6, (18, 29, 34, 35, 38, 43)),  # people; verbs of the body, eating, contact, motion and weather
        (0.5, (15, 19, 25)),  # locations, phenomena, shapes
        (0.3, (21, 22, 23, 26, 28)),  # possessions, processes, quantities, states, times
        (0.25, (3, 4, 10, 11, 14, 30, 33, 36, 39)),  # acts, messages, events, groups; verbs of change and perception
    )
    default_visualness: float = 0.1  # of all other files
    # These files mix visible and abstract things, such as coins and debts, so a sense's definition may raise its value.
    mixed_categories: tuple[int, ...] = (10, 11, 14, 15, 19, 21, 22, 23, 25, 27)
    gloss_visualness_scale: float = 1.25  # restores the range that the regression from definitions shrinks
    name_visualness: float = 0.3  # of a named instance, such as a certain city or person
    caption_visualness: float = 0.15  # is added for a word that is ten times as frequent in captions as in other text
    color_visualness: float = 0.9
    sense_visualness_weight: float = 0.4  # against the regression, which smooths those coarse categories
    visualness_range: Ramp = Ramp(0.1, 0.9)  # restores the range that the regression shrinks
    visualness_fit_count: int = 40_000  # the lemmas that it is fitted on; rarer ones have unreliable embeddings


@dataclass(frozen=True)
class EnglishVisualConfig:
    """The presets' English visual embeddings, which define the visual axes."""

    common_lemma_count: int = 20_000  # the most frequent lemmas, which determine the visual axes and their scale
    rare_lemma_weight: float = 0.2  # of the others, in the trend over visualness that is removed
    min_concrete_visualness: float = 0.7  # of the nouns that the axes are fitted on
    dropped_axis_count: int = 1  # the teacher's top axis encodes whether a word is concrete, and not its appearance
    neighbor_weight: float = 1.0  # related words remove the spelling from a teacher embedding
    hyponym_weight: float = 0.7  # a dog looks like its breeds
    hypernym_weight: float = 0.5  # and less like any mammal
    grandparent_weight: float = 0.7  # of a hypernym's hypernyms
    min_sense_probability: float = 0.25  # of being an adjective or a color, for a word to be encoded as one
    adjective_probability: Ramp = Ramp(0, 0.67)  # the fraction of its embedding that this replaces
    color_probability: Ramp = Ramp(0.15, 0.48)  # steeper, since most colors are also nouns
    min_color_zipf: float = 3.0  # the teacher does not know rarer colors
    # A direction is scaled by a power of its correlation between words and hypernyms, since the others encode spelling.
    correlation_exponent: float = 0.8
    min_correlation: float = 0.02  # keeps the scaling invertible
    min_correlation_zipf: float = 2.3  # of the words that it is fitted on


@dataclass(frozen=True)
class CorpusConfig:
    """The presets' corpus vectors, which encode names and associations."""

    output_dim: int = 352  # of the joined vectors; names lie in the weak directions, which fewer dimensions lose
    whitening_strength: float = 0.5  # the strongest directions encode frequency and word class
    english_weight: float = 0.7  # more solves more analogies, and lowers the agreement with similarity ratings
    foreign_weight: float = 0.7  # in German, on top of the corpus vectors that a word's translations contribute
    unlisted_weight: float = 2.0  # for a word in no dictionary, which the teachers know only by its spelling
    estimate_penalty: float = 0.1  # of the ridge regression that estimates the vector of a word that the corpus lacks
    inflection_weight: float = 0.5  # of the difference from its lemma's vector, which carries number and tense
    min_inflection_cosine: float = 0.35  # a form that is further from its lemma is another word: Holmes, born
    inflection_zipf_gap: float = 0.5  # unless it is rarer than the lemma by more than this, and so has a poor vector
    alignment_word_count: int = 20_000  # the most frequent lemmas, whose mutual translations align two corpora


@dataclass(frozen=True)
class AnalysisConfig:
    """The choice among an Arabic form's morphological analyses."""

    iteration_count: int = 4  # of expectation maximization; few choices change after that
    cosine_scale: float = 10.0  # an analysis's weight is its expected frequency times exp(scale * cosine with the form)
    unanalyzed_fraction: float = 0.003  # of a form's frequency, as the expected frequency of being a word of its own
    unanalyzed_cosine: float = 0.3  # and the cosine of that option
    citation_ratio: float = 3.0  # a word in isolation is mostly meant as the dictionary's lemma of that spelling
    doubtful_citation_ratio: float = 0.05  # the same least ratio to the observed frequency, for a guess or a plural
    min_merge_cosine: float = 0.6  # above it, a noun and an adjective or a numeral of one spelling are one lemma
    max_frequency_ratio: float = 3.0  # a frequent lexeme is not favored beyond this multiple of the form's frequency
    misspelling_factor: float = 0.1  # for an analysis that assumes a wrong hamza or wrong final dots
    affix_letter_factor: float = 0.5  # the initial probability of affixes falls by this per letter
    min_guessed_zipf: float = 1.9  # of a stem and of its form with the article, for it to count as a noun
    gloss_cosine_scale: float = 6.0  # a gloss's weight is exp(scale * its cosine with the lexeme's forms)
    gloss_frequency_exponent: float = 0.15  # times this power of its frequency, since rare glosses are archaic
    gloss_weight: float = 2.0  # of all of a lemma's glosses


@dataclass(frozen=True)
class DistillConfig:
    """The settings of all stages."""

    spelling: SpellingConfig = SpellingConfig()
    vocabulary: VocabularyConfig = VocabularyConfig()
    senses: SenseConfig = SenseConfig()
    text: TextConfig = TextConfig()
    visualness: VisualnessConfig = VisualnessConfig()
    visual: VisualConfig = VisualConfig()
    english_text: EnglishTextConfig = EnglishTextConfig()
    english_visual: EnglishVisualConfig = EnglishVisualConfig()
    corpus: CorpusConfig = CorpusConfig()
    analysis: AnalysisConfig = AnalysisConfig()

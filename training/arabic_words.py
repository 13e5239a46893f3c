"""The presets' Arabic vocabulary. Every form gets the lemma whose meaning and frequency explain it best.

Without vowels, most forms have several analyses: "ذهب" is "gold" and "he went". Expectation maximization estimates the
frequencies of lexemes and affixes, and a teacher's embedding of the form selects among their meanings.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from arabic_lexicon import (
    ARTICLE,
    Analysis,
    Analyzer,
    Lexeme,
    create_nominal_lexemes,
    list_adjective_stems,
    list_noun_stems,
    select_senses,
)
from core_words import CoreWords
from scipy.sparse import csr_array

from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import Dictionary, Glossary
from interlingual_grounding.distill.senses import SparseMatrix, build_weight_matrix, l1_normalize, sum_rows
from interlingual_grounding.distill.spelling import PHRASE_PATTERN, WORD_PATTERN, Entry, Speller, get_zipf, load_zipfs
from interlingual_grounding.distill.teachers import TeacherEnsemble
from interlingual_grounding.distill.text_embeddings import PivotLanguage, create_anchors
from interlingual_grounding.distill.vocabulary import WordList, create_entry, create_number_entries, promote_phrases
from interlingual_grounding.hardware import split_range
from interlingual_grounding.immutable import Array
from interlingual_grounding.tokenization import normalize_word
from interlingual_grounding.vectors.linalg import fit_ridge, l2_normalize
from interlingual_grounding.vectors.matrices import BLOCK_ROWS

CORE_CLASSES = {"n": "noun", "a": "adjective", "v": "verb", "p": "name", "x": "particle"}
IMPERFECT_AFFIXES = ("ي", "")  # of "he writes", the citation form of a verb whose perfect is spelled like a noun

type LemmaKey = tuple[str, str]  # a lexeme's lemma and word class


@dataclass(frozen=True)
class AnalyzedForms:
    """The vocabulary's forms, most frequent first, with all their analyses."""

    entries: list[Entry]
    lexemes: list[Lexeme]
    analyses: list[tuple[int, Analysis]]  # with the index of the entry


def _create_core_lexemes(core: CoreWords) -> Iterator[Lexeme]:
    """Yield the core glossary's words, except for the verbs, whose stems only Camel Morph has."""
    for word, letter in core.classes.items():
        fixed_stems = {"p": [("name", word)], "x": [("particle", word)]}
        stems_by_class = fixed_stems | {"n": list_noun_stems(word), "a": list_adjective_stems(word)}
        if letter in stems_by_class:
            yield Lexeme(word, CORE_CLASSES[letter], frozenset(stems_by_class[letter]), tuple(core.translations[word]))


def _guess_nouns(lexemes: Sequence[Lexeme], min_zipf: float) -> list[Lexeme]:
    """Create a noun of every stem that is frequent with and without the article, and is no form of another noun."""
    zipfs = load_zipfs("ar")
    stems = [key for key, zipf in zipfs.items() if len(key) > 2 and min(zipf, zipfs.get(ARTICLE + key, 0)) > min_zipf]
    guessed = [Lexeme(stem, "noun", frozenset(list_noun_stems(stem)), is_doubtful=True) for stem in stems]
    nominals = [*guessed, *(lexeme for lexeme in lexemes if lexeme.word_class in ("noun", "adjective"))]
    analyzer = Analyzer(nominals)

    def is_explained(index: int, analysis: Analysis) -> bool:
        is_guess, suffix = analysis.lexeme_index < len(guessed), analysis.affixes[1]
        if is_guess and analysis.is_misspelled:  # of two spellings, the more frequent one is kept
            return analysis.lexeme_index < index
        return analysis.lexeme_index != index and (suffix != "ة" or not is_guess)

    return [
        lexeme
        for index, lexeme in enumerate(guessed)
        if not any(is_explained(index, analysis) for analysis in analyzer.analyze_form(ARTICLE + lexeme.lemma))
    ]


def analyze_vocabulary(
    size: int,
    camel_lexemes: Sequence[Lexeme],
    dictionary: Dictionary,
    core: CoreWords,
    caption_terms: Sequence[str],
    config: DistillConfig,
) -> AnalyzedForms:
    """Select the `size` most frequent forms, the dictionaries' words and the captions', and list their analyses."""
    lexemes = [*_create_core_lexemes(core), *camel_lexemes, *create_nominal_lexemes(dictionary)]
    lexemes += _guess_nouns(lexemes, config.analysis.min_guessed_zipf)
    analyzer, speller = Analyzer(lexemes), Speller("ar", Dictionary(), None, config.spelling)
    analyses: dict[str, list[Analysis]] = {}
    seen_forms = set()

    def add_form(form: str, is_attested: bool) -> None:
        if form in analyses or not PHRASE_PATTERN.fullmatch(form) or not speller.has_native_letters(form):
            return
        form_analyses, normal_form = analyzer.analyze_form(form), normalize_word(form, "ar")
        # A form that normalizes like a more frequent one is a misspelling, unless a lexeme is spelled exactly so.
        is_exact = any(not analysis.is_misspelled for analysis in form_analyses)
        if form in core.classes or is_exact or (normal_form not in seen_forms and (form_analyses or is_attested)):
            analyses[form] = form_analyses
            seen_forms.add(normal_form)

    for key, zipf in speller.zipfs.items():
        if len(analyses) < size and WORD_PATTERN.fullmatch(key):
            add_form(key, is_attested=speller.is_frequent(key, zipf) and not speller.is_foreign(key))
    stems = (stem for lexeme in camel_lexemes for paradigm, stem in sorted(lexeme.stems) if paradigm == "imperfect")
    imperfects = filter(speller.zipfs.__contains__, (stem.join(IMPERFECT_AFFIXES) for stem in stems))
    for word in (*core.classes, *dictionary.senses, *imperfects, *filter(str.isalpha, caption_terms)):
        add_form(word, is_attested=True)
    entries = [*(create_entry(form, "ar", config.vocabulary) for form in analyses), *create_number_entries("ar")]
    entries = promote_phrases(entries, {*caption_terms, *core.classes}, "ar", config.vocabulary.attested_phrase_zipf)
    pairs = []
    for row, entry in enumerate(entries):
        form_analyses = analyses.get(entry.word, [])
        if word_class := CORE_CLASSES.get(core.classes.get(entry.word, "")):
            form_analyses = [item for item in form_analyses if lexemes[item.lexeme_index].word_class == word_class]
            if word_class != "verb":
                form_analyses = [item for item in form_analyses if lexemes[item.lexeme_index].lemma == entry.word]
        pairs += [(row, analysis) for analysis in form_analyses]
    return AnalyzedForms(entries, lexemes, pairs)


def _build_gloss_matrix(lexemes: Sequence[Lexeme], pivot: PivotLanguage, exponent: float) -> SparseMatrix:
    """Weight every lexeme's English glosses. A phrase that is no English lemma counts as its rarest word."""
    english_lemmas, weights = set(pivot.lemmas), {}
    for index, lexeme in enumerate(lexemes):
        candidates = [gloss if gloss in english_lemmas else gloss.lower() for gloss in lexeme.glosses]
        phrases = [[gloss] if gloss in english_lemmas else gloss.split() for gloss in candidates]
        glosses = {min(words, key=lambda word: get_zipf(word, "en")): 1 / len(words) for words in phrases}
        weights[str(index)] = {word: value * 10 ** (exponent * get_zipf(word, "en")) for word, value in glosses.items()}
    return l1_normalize(build_weight_matrix(weights, list(weights), pivot.lemmas))


def _embed_lexemes(lexemes: Sequence[Lexeme], glosses: SparseMatrix, pivot: PivotLanguage) -> Array:
    """Embed every lexeme by its glosses, or by the English words of its senses. A guessed noun gets zeros."""
    assert pivot.senses is not None
    keys = list(map(str, range(len(lexemes))))
    links = pivot.senses.count_links(keys, {key: lexeme.synset_ids for key, lexeme in zip(keys, lexemes, strict=True)})
    return l2_normalize((glosses + links @ pivot.senses.probabilities.T) @ pivot.text)


def _compute_analysis_cosines(
    form_indices: Array, lexeme_indices: Array, posteriors: Array, form_vectors: Array, lexeme_vectors: Array
) -> Array:
    """Compare every analysis's form with its lexeme, whose meaning includes the mean of its other forms.

    The form itself is excluded, since it would confirm any lexeme.
    """
    members = csr_array((posteriors, (lexeme_indices, form_indices)), (len(lexeme_vectors), len(form_vectors)))
    sums, counts, cosines = members @ form_vectors, sum_rows(members), np.empty(len(posteriors), np.float32)
    for block in split_range(len(posteriors), BLOCK_ROWS):
        vectors, lexemes, weights = form_vectors[form_indices[block]], lexeme_indices[block], posteriors[block, None]
        other_means = (sums[lexemes] - weights * vectors) / (counts[lexemes, None] - weights + 1)
        cosines[block] = np.einsum("ij,ij->i", vectors, l2_normalize(lexeme_vectors[lexemes] + other_means))
    return cosines


def _estimate_posteriors(
    forms: AnalyzedForms, form_vectors: Array, lexeme_vectors: Array, core: CoreWords, config: DistillConfig
) -> Array:
    """Return the probability of every analysis. The remainder of a form's is that of being a word of its own."""
    settings = config.analysis
    rows, analyses = np.array([row for row, _ in forms.analyses]), [analysis for _, analysis in forms.analyses]
    columns = np.array([analysis.lexeme_index for analysis in analyses])
    patterns = np.unique([" ".join([item.paradigm, *item.affixes]) for item in analyses], return_inverse=True)[1]
    classes = np.unique([forms.lexemes[column].word_class for column in columns], return_inverse=True)[1]
    frequencies = np.array([10**entry.zipf for entry in forms.entries])[rows]
    spelling_factors = np.where([analysis.is_misspelled for analysis in analyses], settings.misspelling_factor, 1)
    lemmas = [forms.lexemes[column].lemma for column in columns]
    is_citation = np.array([lemma == forms.entries[row].word for lemma, row in zip(lemmas, rows, strict=True)])
    may_stay_unanalyzed = np.array([entry.word not in core.classes for entry in forms.entries])
    unanalyzed_weight = settings.unanalyzed_fraction * np.exp(settings.cosine_scale * settings.unanalyzed_cosine)
    unanalyzed_weights = may_stay_unanalyzed * unanalyzed_weight

    # The ratio of the frequency that an analysis predicts to the form's frequency.
    ratios = settings.affix_letter_factor ** np.array([len("".join(analysis.affixes)) for analysis in analyses])
    is_doubtful = np.array([lexeme.is_doubtful for lexeme in forms.lexemes])[columns]
    min_ratios = is_citation * np.where(is_doubtful, settings.doubtful_citation_ratio, settings.citation_ratio)
    posteriors = np.zeros(len(rows), np.float32)
    for _ in range(settings.iteration_count):
        cosines = _compute_analysis_cosines(rows, columns, posteriors, form_vectors, lexeme_vectors)
        weights = ratios * spelling_factors * np.exp(settings.cosine_scale * cosines)
        totals = np.bincount(rows, weights, len(forms.entries)) + unanalyzed_weights
        posteriors = (weights / totals[rows]).astype(np.float32)

        counts = posteriors * frequencies
        affix_probabilities = np.bincount(patterns, counts)[patterns] / np.bincount(classes, counts)[classes]
        other_frequencies = np.maximum(np.bincount(columns, counts)[columns] - counts, 0)
        predicted = (other_frequencies + 10**config.vocabulary.min_zipf) * affix_probabilities
        ratios = np.clip(predicted / frequencies, min_ratios, settings.max_frequency_ratio)
    return posteriors


def _select_lemmas(
    forms: AnalyzedForms, posteriors: Array, form_vectors: Array, min_cosine: float
) -> tuple[list[Entry], dict[LemmaKey, str]]:
    """Give every entry its most probable lemma. Also return the entry that stands for every lemma."""
    probabilities: dict[int, dict[LemmaKey, float]] = defaultdict(lambda: defaultdict(float))
    preferences: dict[tuple[int, LemmaKey], tuple[bool, bool, int, int]] = {}
    for (row, analysis), probability in zip(forms.analyses, posteriors.tolist(), strict=True):
        lexeme, affixes = forms.lexemes[analysis.lexeme_index], analysis.affixes
        probabilities[row][key := (lexeme.lemma, lexeme.word_class)] += probability
        is_citation = forms.entries[row].word == lexeme.lemma
        # The lowest of these represents the lemma: its own spelling, "he does", or the form with the shortest affixes.
        preferences[row, key] = not is_citation, affixes != IMPERFECT_AFFIXES, len("".join(affixes)), row
    rows_by_key = defaultdict(list)
    for row, by_key in probabilities.items():
        key, unanalyzed_probability = max(by_key, key=by_key.__getitem__), 1 - sum(by_key.values())
        if by_key[key] > unanalyzed_probability:
            rows_by_key[key].append(row)
    entries, lemma_words = list(forms.entries), {}
    head_rows = {key: min(preferences[row, key] for row in rows)[-1] for key, rows in rows_by_key.items()}
    citation_rows = {entries[row].word: row for key, row in head_rows.items() if entries[row].word == key[0]}
    for key, rows in rows_by_key.items():
        # A lexeme that lost its spelling to another word class joins that lemma, if they mean the same.
        citation_row = citation_rows.get(key[0], head_rows[key])
        cosine = form_vectors[citation_row] @ l2_normalize(form_vectors[rows].sum(0))
        has_same_meaning = key[1] != "verb" and cosine > min_cosine
        lemma_words[key] = entries[citation_row if has_same_meaning else head_rows[key]].word
        for row in rows:
            entries[row] = replace(entries[row], lemma=lemma_words[key])
    return entries, lemma_words


def _weight_glosses(glosses: SparseMatrix, lemma_vectors: Array, pivot: PivotLanguage, scale: float) -> SparseMatrix:
    """Favor the glosses that agree with the teacher's embeddings of a lemma's forms."""
    links = glosses.tocoo()
    cosines = np.einsum("ij,ij->i", lemma_vectors[links.row], pivot.text[links.col])
    return l1_normalize(csr_array((links.data * np.exp(scale * cosines), (links.row, links.col)), links.shape))


def lemmatize_forms(
    forms: AnalyzedForms, dictionary: Dictionary, core: CoreWords, pivot: PivotLanguage, config: DistillConfig
) -> tuple[WordList, Dictionary, Glossary]:
    """Group the forms by lemma, and return them with the lemmas' senses and glosses."""
    teachers = TeacherEnsemble()
    embeddings = teachers.create_word_list("ar", forms.entries, config).teacher_embeddings
    anchors = create_anchors(pivot.lemmas, teachers, config).teacher_embeddings
    projection = fit_ridge(anchors, pivot.text[: len(anchors)], config.text.projection_penalty)
    form_vectors = l2_normalize(embeddings @ projection)
    glosses = _build_gloss_matrix(forms.lexemes, pivot, config.analysis.gloss_frequency_exponent)
    posteriors = _estimate_posteriors(forms, form_vectors, _embed_lexemes(forms.lexemes, glosses, pivot), core, config)
    entries, lemma_words = _select_lemmas(forms, posteriors, form_vectors, config.analysis.min_merge_cosine)
    words = WordList("ar", entries, embeddings, config)

    lemma_keys = ((lexeme.lemma, lexeme.word_class) for lexeme in forms.lexemes)
    lexeme_heads = {str(index): lemma_words.get(key) for index, key in enumerate(lemma_keys)}
    links = {index: {head: 1.0} for index, head in lexeme_heads.items() if head}
    to_lemmas = build_weight_matrix(links, list(lexeme_heads), words.lemmas)
    indices = [row for row, _ in forms.analyses], [analysis.lexeme_index for _, analysis in forms.analyses]
    to_lexemes = csr_array((posteriors, indices), (len(entries), len(forms.lexemes)))
    analyzed = to_lexemes @ to_lemmas
    words.lemma_probabilities = csr_array(analyzed + words.lemma_probabilities * (1 - sum_rows(analyzed))[:, None])

    lemma_glosses = (to_lemmas * sum_rows(to_lexemes.T)[:, None]).T @ glosses
    lemma_vectors = l2_normalize(analyzed.T @ form_vectors)
    weights = _weight_glosses(lemma_glosses, lemma_vectors, pivot, config.analysis.gloss_cosine_scale).tocoo()
    translations: dict[str, dict[str, float]] = defaultdict(dict)
    for row, column, weight in zip(weights.row, weights.col, weights.data.tolist(), strict=True):
        translations[words.lemmas[row]][pivot.lemmas[column]] = config.analysis.gloss_weight * weight
    senses = {word: synset_ids for word, synset_ids in dictionary.senses.items() if not word.isalpha()}  # phrases
    for (lemma, word_class), head in lemma_words.items():
        senses[head] = [*senses.get(head, ()), *select_senses(dictionary.senses.get(lemma, ()), word_class)]
    return words, Dictionary(senses), Glossary(translations)

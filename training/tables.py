"""Build the text and visual tables that all presets share, as a model that is not yet trained on captions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from arabic_lexicon import read_camel_lexemes
from arabic_words import analyze_vocabulary, lemmatize_forms
from captions import count_ngrams, list_captions
from core_words import CORE_WORDS_PATH, anchor_core_words, extend_to_lemmas, override_dictionaries, read_core_words
from corpus_vectors import (
    CorpusVectors,
    JoinedEmbeddings,
    condition_vectors,
    detach_false_inflections,
    join_english,
    join_foreign,
    read_corpus_vectors,
)
from english_text import ENGLISH_TEACHER, compute_listed_fractions, compute_semantic_embeddings, estimate_visualness
from english_visual import compute_english_visual
from glossaries import read_glossaries
from stages import StageCache

import interlingual_grounding as ig
from interlingual_grounding.distill.config import DistillConfig
from interlingual_grounding.distill.lexicon import Dictionary, Glossary, WordNet, read_dictionary, read_wordnet
from interlingual_grounding.distill.senses import SenseInventory, build_weight_matrix
from interlingual_grounding.distill.spelling import Entry
from interlingual_grounding.distill.teachers import TeacherEnsemble
from interlingual_grounding.distill.terms import TABLE_TERMS
from interlingual_grounding.distill.text_embeddings import (
    LemmaFeatures,
    PivotLanguage,
    build_text_table,
    project_to_english,
)
from interlingual_grounding.distill.visual_embeddings import build_visual_table, compute_visual_embeddings
from interlingual_grounding.distill.vocabulary import (
    WordList,
    add_headwords,
    add_spellings,
    build_vocabulary,
    promote_phrases,
    remove_inflected_headwords,
)
from interlingual_grounding.immutable import Array
from interlingual_grounding.vectors import EmbeddingMetadata
from interlingual_grounding.vectors.linalg import l2_normalize


@dataclass(frozen=True)
class TextStage:
    """A language's text embeddings."""

    words: WordList
    features: LemmaFeatures
    entry_vectors: Array


class TableBuilder:
    """Runs the stages of every language: vocabulary, text embeddings and visual embeddings.

    Args:
        directory: Contains the files that `presets` names.
        presets: The contents of presets.toml.
        config: The settings of distillation.
        cache: Keeps the stages' results.
    """

    def __init__(self, directory: Path, presets: Mapping[str, Any], config: DistillConfig, cache: StageCache) -> None:
        self.directory, self.presets, self.config, self.cache = directory, presets, config, cache
        self.teachers = TeacherEnsemble()
        self.core = read_core_words(CORE_WORDS_PATH, config.senses.dictionary_rank_exponent)
        self.vocabulary_settings = config.spelling, config.vocabulary, config.senses
        self.text_settings = replace(config, visual=None, english_visual=None)  # type: ignore[arg-type]

    @cached_property
    def wordnet(self) -> WordNet:
        return read_wordnet(self.directory / "WNdb-3.0.tar.gz")

    @cached_property
    def glossaries(self) -> dict[str, Glossary]:
        read = partial(read_glossaries, self.directory, set(self.presets["lexicon"]), self.wordnet, self.config)
        settings = self.config.vocabulary, self.config.senses
        return self.cache.run_stage("glossaries", settings, read)

    def _read_dictionary(self, language: str) -> Dictionary:
        names = self.presets["languages"][language]["senses"]
        return read_dictionary([self.directory / name for name in names], self.wordnet)

    def _list_caption_terms(self, language: str) -> list[str]:
        """List the recurring words and phrases of captions, which lists from news and subtitles often lack."""
        counts = count_ngrams(list_captions(self.directory, language))
        return [term for term, count in counts.most_common() if count >= self.config.vocabulary.min_caption_count]

    def _select_vocabulary(self, language: str) -> tuple[list[Entry], Dictionary]:
        config, glossary, core_words = self.config, self.glossaries[language], list(self.core[language].classes)
        dictionary, wordnet = self._read_dictionary(language), self.wordnet if language == "en" else None
        phrases = {*self._list_caption_terms(language), *map(str.lower, core_words)}
        if wordnet:
            dictionary = remove_inflected_headwords(dictionary, wordnet, config)
            dictionary = add_spellings(dictionary, [*glossary.translations, *core_words], language)
            phrases |= {word for (word, _), (_, count) in wordnet.usage.items() if count > 1}
        else:
            dictionary = add_headwords(dictionary, glossary.headword_counts, language, config.vocabulary)
        size = self.presets["languages"][language]["size"]
        entries = build_vocabulary(language, size, config, dictionary, wordnet, core_words)
        return promote_phrases(entries, phrases, language, config.vocabulary.attested_phrase_zipf), dictionary

    def _create_word_list(self, language: str) -> tuple[WordList, Dictionary, CorpusVectors]:
        select, config = partial(self._select_vocabulary, language), self.config.corpus
        entries, dictionary = self.cache.run_stage(f"{language}-vocabulary", self.vocabulary_settings, select)
        path = self.directory / self.presets["languages"][language]["corpus"]
        vectors = read_corpus_vectors(path, [entry.word for entry in entries], language)
        vectors = condition_vectors(vectors, config.whitening_strength)
        entries = detach_false_inflections(entries, vectors, language, config)
        words = self.teachers.create_word_list(language, entries, self.config)
        return words, dictionary, CorpusVectors.from_entries(words, vectors)

    def _analyze_arabic(self) -> tuple[WordList, Dictionary, Glossary]:
        settings, dictionary, core = self.presets["languages"]["ar"], self._read_dictionary("ar"), self.core["ar"]
        lexemes = read_camel_lexemes(self.directory / settings["morphology"])
        caption_terms = self._list_caption_terms("ar")
        forms = analyze_vocabulary(settings["size"], lexemes, dictionary, core, caption_terms, self.config)
        return lemmatize_forms(forms, dictionary, core, self.text_pivot, self.config)

    def _embed_english(self) -> tuple[TextStage, JoinedEmbeddings, CorpusVectors]:
        words, _, corpus = self._create_word_list("en")
        senses = SenseInventory(self.wordnet, words.lemmas, self.config.senses)
        synonyms = build_weight_matrix(self.glossaries["en"].translations, words.lemmas, words.lemmas)
        listed_fractions = compute_listed_fractions(words, senses, synonyms)
        joined = join_english(words, compute_semantic_embeddings(words, senses, synonyms), corpus, listed_fractions)
        caption_counts = count_ngrams(list_captions(self.directory, "en"))
        visualness = estimate_visualness(words, senses, joined.lemmas, caption_counts)
        features = LemmaFeatures(joined.lemmas, senses.probabilities, visualness, listed_fractions, synonyms)
        entry_vectors = l2_normalize(words.expand_to_inflections(joined.lemmas) + joined.offsets)
        return TextStage(words, features, entry_vectors), joined, corpus

    @cached_property
    def english(self) -> tuple[TextStage, JoinedEmbeddings, CorpusVectors]:
        return self.cache.run_stage("en-text", self.text_settings, self._embed_english)

    @cached_property
    def text_pivot(self) -> PivotLanguage:
        """English without its visual embeddings, so that the text stages do not depend on those."""
        words, features, no_rows = self.english[0].words, self.english[0].features, np.empty((0, 0))
        senses = SenseInventory(self.wordnet, words.lemmas, self.config.senses)
        return PivotLanguage(words.lemmas, features.text, no_rows, features.visualness, no_rows, senses)

    @cached_property
    def pivot(self) -> PivotLanguage:
        english, senses = self.english[0], self.text_pivot.senses
        assert senses is not None
        compute = partial(compute_english_visual, english.words, senses, english.features, self.config)
        visual, axes = self.cache.run_stage("en-visual", self.config, compute)
        return replace(self.text_pivot, visual=visual, visual_axes=axes)

    def _embed_foreign(self, language: str) -> TextStage:
        english, english_joined, english_corpus = self.english
        if language == "ar":  # it has no corpus vectors that are free to use, except through its translations
            (words, dictionary, glossary), corpus = self._analyze_arabic(), None
        else:
            (words, dictionary, corpus), glossary = self._create_word_list(language), self.glossaries[language]
        core = extend_to_lemmas(self.core[language], words)
        dictionary, glossary = override_dictionaries(words, core, english.words, dictionary, glossary)
        features = project_to_english(words, dictionary, self.text_pivot, self.teachers, glossary)
        offsets = np.zeros(1, np.float32)
        if corpus is not None:
            joined = join_foreign(words, features, corpus, english_joined, english_corpus)
            features, offsets = replace(features, text=joined.lemmas), joined.offsets
        vectors = l2_normalize(words.expand_to_inflections(features.text) + offsets)
        return TextStage(words, features, anchor_core_words(words, vectors, core, english.words, english.entry_vectors))

    def build_text(self, language: str) -> TextStage:
        if language == "en":
            return self.english[0]
        return self.cache.run_stage(f"{language}-text", self.text_settings, partial(self._embed_foreign, language))

    def build_visual(self, text: TextStage) -> Array:
        if text.words.language == "en":
            return self.pivot.visual
        compute = partial(compute_visual_embeddings, text.words, text.features, self.pivot, self.config.visual)
        return self.cache.run_stage(f"{text.words.language}-visual", self.config, compute)

    def build_tables(self) -> ig.GroundedVectors:
        release, teacher_names = self.presets["release"], ", ".join([*self.teachers.names, ENGLISH_TEACHER])
        metadata = EmbeddingMetadata(
            name=f"the presets' {release} table, from {teacher_names}, dictionaries and corpus vectors",
            terms=TABLE_TERMS,
            is_conditioned=True,
            is_ranked=True,
            space=f"presets {release}",
            release=release,
        )
        text_tables, visual_tables = {}, {}
        for language in self.presets["languages"]:
            text = self.build_text(language)
            text_tables[language] = build_text_table(text.words, text.features, text.entry_vectors, metadata)
            visual_tables[language] = build_visual_table(text.words, text.features, self.build_visual(text))
        return ig.GroundedVectors(
            text_tables,
            np.eye(self.config.corpus.output_dim),
            config=ig.Config(visual_weight=ig.Recipe().concepts),
            looks=visual_tables,
            visual_axes=self.pivot.visual_axes.astype(np.float16),
        )

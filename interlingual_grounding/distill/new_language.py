"""`distill_vectors` and `add_language`: the presets' method for any language that the teachers support."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from os import PathLike

import numpy as np

from ..errors import InputError
from ..files import StrPath
from ..immutable import Array
from ..pretrained import GroundedVectors, load
from ..pretrained.loading import get_public_name
from ..pretrained.visual_embeddings import create_summing_encoder
from ..progress import set_verbosity
from ..tokenization import check_language
from ..vectors import EmbeddingMetadata, WordVectors
from ..vectors.linalg import predict_by_ridge
from .config import DistillConfig
from .lexicon import Dictionary, WordNet, download_wordnet, read_dictionary, read_wordnet
from .spelling import Entry, load_lemmas, load_zipfs
from .teachers import DEFAULT_TEACHERS, TeacherEnsemble
from .terms import LEMMA_LIST_TERMS, WORD_LIST_TERMS
from .text_embeddings import PivotLanguage, build_text_table, create_anchors, project_to_english, reduce_dimensions
from .visual_embeddings import build_visual_table, compute_visual_embeddings
from .vocabulary import build_vocabulary


def _load_lexicon(senses: Sequence[StrPath], wordnet_path: StrPath | None) -> tuple[Dictionary, WordNet | None]:
    if not senses:
        return Dictionary(), None
    wordnet = read_wordnet(wordnet_path or download_wordnet())
    return read_dictionary([senses] if isinstance(senses, str | PathLike) else senses, wordnet), wordnet


def _create_user_entries(words: Sequence[str], language: str, config: DistillConfig) -> tuple[list[Entry], int]:
    """Create entries for `words`, preceded by frequent background words if they are few. Also return that count.

    The mean of a few selected words is their topic, which centering would otherwise remove.
    """
    user_words = list(dict.fromkeys(filter(None, map(str.strip, words))))
    if not user_words:
        raise InputError("`words` is empty.")
    min_count = config.vocabulary.background_word_count
    frequent = build_vocabulary(language, min_count, config) if len(user_words) < min_count else []
    background = [entry.word for entry in frequent if entry.word not in user_words]
    ranked = enumerate([*background, *user_words], 10)  # Zipf's law estimates the frequencies from the ranks
    return [Entry(word, word, 8 - math.log10(rank), is_measured=False) for rank, word in ranked], len(background)


def _find_concrete_nouns(
    language: str, size: int, dictionary: Dictionary, pivot: PivotLanguage, config: DistillConfig
) -> list[str]:
    """Find rare concrete nouns, which the `size` most frequent words omit and image search needs, such as "swing"."""
    entries, teachers = build_vocabulary(language, size, config, dictionary), TeacherEnsemble()
    existing_words = {entry.word for entry in entries}
    lemmas = {lemma.casefold(): lemma for lemma in sorted(set(load_lemmas(language).values()))}
    keys = islice(load_zipfs(language), config.vocabulary.noun_search_factor * size)
    candidates = [lemmas[key] for key in keys if key in lemmas and lemmas[key] not in existing_words]
    words = teachers.create_word_list(language, [*entries, *(Entry(word, word) for word in candidates)], config)
    anchors = create_anchors(pivot.lemmas, teachers, config)
    targets = pivot.visualness[: len(anchors.lemmas)]
    queries = words.teacher_embeddings[len(entries) :]
    visualness = predict_by_ridge(anchors.teacher_embeddings, targets, config.vocabulary.noun_penalty, queries)
    return [candidates[index] for index in np.flatnonzero(visualness > config.vocabulary.min_noun_visualness)]


def _create_metadata(
    teachers: TeacherEnsemble, uses_wordfreq: bool, pivot_metadata: EmbeddingMetadata | None = None
) -> EmbeddingMetadata:
    word_terms = (WORD_LIST_TERMS, LEMMA_LIST_TERMS) if uses_wordfreq else ()
    pivot_terms = pivot_metadata.terms if pivot_metadata else ()
    return EmbeddingMetadata(
        name="distilled from " + " and ".join(map(get_public_name, teachers.names)),
        terms=tuple(dict.fromkeys([*pivot_terms, *word_terms])),
        is_conditioned=True,
        is_ranked=True,
        space=pivot_metadata.space if pivot_metadata else None,
        release=pivot_metadata.release if pivot_metadata else None,
    )


def distill_vectors(
    language: str,
    *,
    size: int = 50_000,
    words: Sequence[str] | None = None,
    senses: Sequence[StrPath] = (),
    wordnet: StrPath | None = None,
    teachers: Sequence[str] | None = None,
    templates: Sequence[str] | None = None,
    width: int | None = None,
    verbose: int = 1,
) -> WordVectors:
    """Distill text vectors for a language, by default in the space of the presets' tables.

    Args:
        language: The language code.
        size: The number of most frequent words to include. The words in `senses` are added to them.
        words: A custom word list to use instead, most frequent first.
        senses: Files that link the language's words to WordNet's synsets, in the Open Multilingual Wordnet's format.
        wordnet: A local copy of Princeton's `WNdb-3.0.tar.gz`. By default it is downloaded if `senses` is set.
        teachers: Sentence encoders, as Hub repositories or local directories.
        templates: Prompts that contain `{word}`, or `{Word}` to capitalize it. Their embeddings are averaged.
        width: If set, the table gets an independent space of this dimension. Cannot be combined with `senses`.
        verbose: 0 hides progress bars and informational messages.

    Returns:
        The words with their lemmas and vectors.
    """
    language, config = check_language(language), DistillConfig()
    ensemble = TeacherEnsemble(tuple(teachers or DEFAULT_TEACHERS), tuple(templates or ()))
    for template in ensemble.templates:
        if "{word}" not in template and "{Word}" not in template:
            raise InputError(
                f"Every template in `templates` must contain {{word}} or {{Word}}. Received: {template!r}."
            )
    if width is not None and senses:
        raise InputError("`senses` cannot be combined with `width`, because senses are embedded in the presets' space.")
    with set_verbosity(verbose):
        dictionary, wordnet_data = _load_lexicon(senses, wordnet)
        if words is None:
            entries, background_count = build_vocabulary(language, size, config, dictionary), 0
        else:
            entries, background_count = _create_user_entries(words, language, config)
        word_list = ensemble.create_word_list(language, entries, config)
        if width is None:
            english = load("en")
            metadata = _create_metadata(ensemble, words is None, english.text["en"].origin)
            pivot = PivotLanguage.from_model(english, wordnet_data, config)
            features = project_to_english(word_list, dictionary, pivot, ensemble)
            table = build_text_table(word_list, features, word_list.expand_to_inflections(features.text), metadata)
        else:
            embeddings = ensemble.encode_lemmas(word_list)
            if width > (teacher_dim := embeddings.shape[1]):
                raise InputError(f"`width` must be at most {teacher_dim}, the teachers' dimension. Received: {width}.")
            metadata = _create_metadata(ensemble, words is None)
            reduced = reduce_dimensions(embeddings, width, config.text.reduction_whitening_strength)
            table = WordVectors(word_list.vocabulary, word_list.expand_to_inflections(reduced), origin=metadata)
    if background_count:
        user_rows = slice(background_count, None)
        return WordVectors(table.words[user_rows], table.get_rows(user_rows), language, metadata)
    return table


def _create_encoder_weights(model: GroundedVectors, language: str, initial_weight: float) -> dict[str, Array]:
    """Average the other languages' caption encoders, and interpolate toward their initial weights.

    Those encoders have adapted to trained visual embeddings, and the new language's are untrained.
    """
    names = {path.partition(".")[2] for path in model.encoders} - {""}
    means = {f"{language}.{name}": np.mean([model.encoders[f"{other}.{name}"] for other in model], 0) for name in names}
    if not model.config.encoder_pull:  # the encoders were not initialized to sum their words' visual embeddings
        return means
    initial = create_summing_encoder(language, model.alignment.shape[1], np.asarray(model.visual_axes))
    return {
        path: ((1 - initial_weight) * mean + initial_weight * initial[path]).astype(mean.dtype)
        for path, mean in means.items()
    }


def add_language(
    model: StrPath | GroundedVectors,
    language: str,
    *,
    size: int = 50_000,
    words: Sequence[str] | None = None,
    senses: Sequence[StrPath] = (),
    wordnet: StrPath | None = None,
    verbose: int = 1,
) -> GroundedVectors:
    """Add a language with text and visual vectors to a model. It needs no captions, and changes no other language.

    Args:
        model: A preset, or a model that was trained on the presets' tables.
        language: The code of the new language.
        size: The number of most frequent words to include. The words in `senses` and rarer concrete nouns are added.
        words: A custom word list to use instead, most frequent first.
        senses: Files that link the language's words to WordNet's synsets, in the Open Multilingual Wordnet's format.
        wordnet: A local copy of Princeton's `WNdb-3.0.tar.gz`. By default it is downloaded if `senses` is set.
        verbose: 0 hides progress bars and informational messages.

    Returns:
        A new model with all languages. The new language's caption encoder is derived from the others'.
    """
    with set_verbosity(verbose):
        model, language = model if isinstance(model, GroundedVectors) else load(model), check_language(language)
        english, teachers, config = load("en"), TeacherEnsemble(), DistillConfig()
        metadata = _create_metadata(teachers, words is None, english.text["en"].origin)
        if language in model:
            raise InputError(f"The model already has the language {language!r}.")
        if not model.looks or any(table.origin.space != metadata.space for table in model.text.values()):
            raise InputError(
                "A language can be added only to a model with this release's text and visual tables. For another "
                "model, distill a text table alone, and fine-tune the model with that table as its `vectors`."
            )
        if model.config.encoder == "own" or model.config.alignment_layer is not None:
            raise InputError("A language cannot be added to a `model` with a custom encoder or alignment.")
        dictionary, wordnet_data = _load_lexicon(senses, wordnet)
        pivot = PivotLanguage.from_model(english, wordnet_data, config)
        if words is None:
            concrete_nouns = _find_concrete_nouns(language, size, dictionary, pivot, config)
            entries = build_vocabulary(language, size, config, dictionary, extra_words=concrete_nouns)
        else:
            entries, _ = _create_user_entries(words, language, config)
        word_list = teachers.create_word_list(language, entries, config)
        features = project_to_english(word_list, dictionary, pivot, teachers)
        text_table = build_text_table(word_list, features, word_list.expand_to_inflections(features.text), metadata)
        visual = compute_visual_embeddings(word_list, features, pivot, config.visual)
        visual_table = build_visual_table(word_list, features, visual)
    info = model.info.copy()
    info["terms"] = list(dict.fromkeys([*info.get("terms", ()), *metadata.terms]))
    info["notes"] = [*info.get("notes", ()), f"The language {language} was distilled afterwards, with no captions."]
    info.pop("run", None)  # the model is no longer the output of that run
    return replace(
        model,
        text={**model.text, language: text_table},
        centres={**model.centres, language: np.zeros(text_table.vector_size, np.float32)},
        encoders={**model.encoders, **_create_encoder_weights(model, language, config.visual.initial_encoder_weight)},
        looks={**model.looks, language: visual_table},
        info=info,
    )

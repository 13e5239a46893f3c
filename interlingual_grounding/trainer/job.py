"""Read and check a run's inputs, and turn them into a job: the initial state and the captions as token ids."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from ..data import Dataset, load_captions
from ..data.batching import CaptionVocabulary, Tokens
from ..errors import InputError
from ..pretrained.provenance import Provenance, format_dataset_terms
from ..pretrained.publishing import list_caption_words
from ..pretrained.state import link_rows, link_tables
from ..progress import logger
from ..tokenization import BUNDLED_LANGUAGES, detect_language, split_words
from ..vectors import WordVectors
from ..vectors.matrices import CenteredRows
from .devices import Cluster
from .initial_state import (
    InitialState,
    create_initial_state,
    load_default_preset,
    load_text_table,
    prealign_tables,
    shuffle_visual_embeddings,
)
from .new_words import add_new_words
from .recipes import Recipe, TrainingArguments
from .run_directory import compute_run_identity
from .visual_updates import TrainableRows, select_trainable_rows, split_zero_row
from .word_learning import WordResult, apply_learned_words, find_learnable_words, list_required_words

_MIN_TOKEN_COVERAGE = 0.5
_CHECKED_CAPTION_COUNT = 2000


@dataclass(frozen=True)
class Job:
    """A run whose inputs have been read and checked."""

    arguments: TrainingArguments
    data: Dataset
    state: InitialState
    captions: Mapping[str, CaptionVocabulary]  # of the languages that are trained
    trainable_rows: Mapping[str, TrainableRows]
    word_results: list[WordResult] | None  # None unless a base with visual embeddings in the image space is fine-tuned
    identity: dict[str, Any]  # everything that the result depends on

    def create_provenance(self) -> Provenance:
        dataset_terms = format_dataset_terms(self.data.description["name"])
        return Provenance(
            recipe=dict(vars(self.arguments.recipe)),
            seed=self.arguments.seed,
            dataset=self.data.description,  # type: ignore[typeddict-item]
            image_encoder=self.data.image_encoder,
            base_model=self.arguments.base_name,
            terms=list(dict.fromkeys([*self.state.license_terms, dataset_terms])),
        )


def _check_captions(tables: Mapping[str, WordVectors], language: str, captions: Sequence[str]) -> None:
    """Raise an `InputError` if a sample of the captions is in another language, or their table lacks most tokens."""
    captions = captions[:: len(captions) // _CHECKED_CAPTION_COUNT + 1]
    ranked = dict(load_default_preset().text) | {key: table for key, table in tables.items() if table.origin.is_ranked}
    expected = language if language in ranked else language.partition("_")[0]
    if expected in ranked and (detected := detect_language(captions, ranked, expected)) != expected:
        raise InputError(f"The {language} captions look like {detected}. Check `languages` and `caption_columns`.")
    counts = Counter(split_words("\n".join(captions), language))
    unknown = Counter({word: count for word, count in counts.items() if word not in tables[language]})
    if (coverage := (counts - unknown).total() / max(counts.total(), 1)) < _MIN_TOKEN_COVERAGE:
        raise InputError(
            f"The {language} vectors cover only {coverage:.1%} of the {language} caption tokens, and lack words such "
            f"as {', '.join(dict(unknown.most_common(5)))}. Are the vectors and the captions in the same language?"
        )


def _load_inputs(arguments: TrainingArguments, cluster: Cluster) -> tuple[Dataset, dict[str, WordVectors]]:
    """Load the dataset, and a table for its languages and the base's. Tables are checked before any image is read."""
    settings, sources, base = arguments.data, arguments.vectors, arguments.base
    if settings.languages and (unused := [language for language in sources if language not in settings.languages]):
        raise InputError(f"There are vectors for {unused[0]!r}, which is not among `languages`.")
    if sources and not settings.languages and base is None:
        settings = replace(settings, languages=list(sources))
    base_languages = () if base is None else base.languages
    languages = dict.fromkeys([*base_languages, *(settings.languages or sources)])
    tables = {language: load_text_table(language, arguments) for language in languages}

    def check_coverage(language: str, captions: list[str]) -> None:
        table = tables.get(language) or load_text_table(language, arguments)
        _check_captions(tables | {language: table}, language, captions)

    image_encoder = (None if base is None else base.image_encoder) or arguments.recipe.default_image_encoder
    with cluster.disable_distribution():
        default_languages = list(tables) or BUNDLED_LANGUAGES
        data = load_captions(settings, image_encoder, default_languages, shard=cluster.shard, check=check_coverage)
    tables |= {key: load_text_table(key, arguments) for key in data.train.captions if key not in tables}
    new_languages = [language for language in tables if language not in base_languages]
    for language in new_languages:
        if language not in data.train.captions:
            raise InputError(f"The dataset has no captions in {language!r}, for which there are vectors.")
        if arguments.get_encoder(language) is None:
            raise InputError(f"`encoder` must have a layer or a name for every new language. It lacks {language!r}.")
    if isinstance(arguments.encoder, Mapping) and (unused := [key for key in arguments.encoder if key not in tables]):
        raise InputError(f"`encoder` has an entry for {unused[0]!r}, which is not among `languages`.")

    if arguments.prealign is not None:
        selected = {language: tables[language] for language in [next(iter(tables)), *new_languages]}
        tables |= prealign_tables(selected, data.train, arguments.prealign)
    return data, tables


def _inherit_caption_words(table: WordVectors, language: str, arguments: TrainingArguments) -> WordVectors:
    """Record in the table's metadata which words earlier runs took from captions, if that is known.

    The result is not linked to the other languages of the model that `table` came from.
    """
    base = arguments.base
    words = list_caption_words(base, language) if base and language in base else table.origin.caption_words or ()
    origin = table.origin if words is None else msgspec.structs.replace(table.origin, caption_words=tuple(words))
    return WordVectors(table.vocabulary, table.storage, origin=origin)


def _tokenize_captions(
    data: Dataset, tables: Mapping[str, WordVectors], recipe: Recipe
) -> tuple[dict[str, Tokens], dict[str, Tokens]]:
    """Tokenize the training and validation captions, and check that the tables cover them."""
    train, validation = {}, {}
    for language in data.train.captions:
        train[language] = Tokens.from_captions(data.train, tables[language].tokenizer, recipe.phrases)
        validation[language] = Tokens.from_captions(data.validation, tables[language].tokenizer, recipe.phrases)
        _check_captions(tables, language, data.train.flatten_captions(language)[0])
    return train, validation


def _build_vocabulary(table: WordVectors, train: Tokens, validation: Tokens, recipe: Recipe) -> CaptionVocabulary:
    limit = recipe.english_vocabulary if table.language == "en" else recipe.other_vocabulary
    captions = CaptionVocabulary.from_tokens(table, train, validation, limit, recipe.compose)
    skipped = captions.skipped_counts
    message = f"{table.language}: training on {len(captions.train.lengths):,} captions with {len(captions.table):,} "
    message += f"distinct words. {skipped.total():,} of their {len(train.tokens):,} words are skipped"
    logger.info(message + (f", most often {', '.join(dict(skipped.most_common(5)))}." if skipped else "."))
    if dropped_count := len(train.lengths) - len(captions.train.lengths):
        logger.warning(f"{table.language}: skipping {dropped_count:,} captions without any known word.")
    return captions


def _evaluate_words(
    state: InitialState, data: Dataset, arguments: TrainingArguments
) -> tuple[list[WordResult], Dataset]:
    """Find the words that their images can teach. Such an image moves into training if it was held out by chance."""
    english, train_count = arguments.initial_embeddings.text.get("en"), len(data.train)
    find_words = partial(find_learnable_words, state, english=english, can_add_words=arguments.recipe.add_words)
    if data.validation.store is data.train.store:  # the dataset has no validation split
        results = find_words(images := data.train.join_images(data.validation))
        teaching_indices = {
            index for result in results if result.direction is not None for index in result.image_indices.tolist()
        }
        validation = images.select_images(
            [index for index in range(train_count, len(images)) if index not in teaching_indices]
        )
        if 2 * len(validation) > len(data.validation):
            train = images.remove_images(validation)
            description = data.description | {"images": len(train), "validation": len(validation)}
            return results, replace(data, train=train, validation=validation, description=description)
    return find_words(data.train), data


def create_job(arguments: TrainingArguments, cluster: Cluster) -> Job:
    recipe, rng = arguments.recipe, np.random.default_rng(arguments.seed)
    data, tables = _load_inputs(arguments, cluster)
    tables = {language: _inherit_caption_words(table, language, arguments) for language, table in tables.items()}
    state = original_state = create_initial_state(tables, data, arguments)
    if recipe.shuffle_images:
        data = replace(data, train=replace(data.train, rows=rng.permutation(data.train.rows)))
        state = replace(state, looks={key: shuffle_visual_embeddings(value, rng) for key, value in state.looks.items()})

    word_results = None
    if arguments.base is not None and state.visual_dim and state.feature_axes is not None:
        word_results, data = _evaluate_words(state, data, arguments)

    train, validation = _tokenize_captions(data, tables, recipe)
    data.train.captions.clear()  # COCO's text takes 250 MB, and only its token ids are needed from here on
    if recipe.add_words:
        state = add_new_words(state, train, data.train, list_required_words(word_results or [], state))
    if arguments.base is not None and word_results:
        state = apply_learned_words(state, word_results, arguments.base)
    state = replace(state, text=(text := link_tables(state.text, state.text.__getitem__)))
    centered = link_rows(text, lambda key: CenteredRows(text[key].storage, state.centres[key]))
    captions = {key: _build_vocabulary(centered[key], train[key], validation[key], recipe) for key in train}
    if not any(len(vocabulary.validation.tokens) for vocabulary in captions.values()):
        raise InputError("The validation images have no captions in these languages. Give another `validation_split`.")

    looks, trainable_rows = dict(state.looks), {}
    for language, vocabulary in captions.items() if state.visual_dim else ():
        looks[language] = split_zero_row(looks[language], state.text[language].vocabulary, vocabulary)
        trainable_rows[language] = select_trainable_rows(looks[language], vocabulary, recipe.look_evidence)
    identity = compute_run_identity(arguments, data, original_state, captions)
    return Job(arguments, data, replace(state, looks=looks), captions, trainable_rows, word_results, identity)

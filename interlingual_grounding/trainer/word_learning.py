"""Learn a name, a new word or a new sense directly from its images, before the first step of fine-tuning.

A word in a few captions hardly affects the validation loss, and gradient descent hardly moves it. So every word is
evaluated on its own: it is learned if its images predict each other better than its present visual embedding does.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from ..data import CaptionSet
from ..data.batching import Tokens
from ..immutable import Array
from ..pretrained import GroundedVectors
from ..pretrained.state import link_rows, link_tables
from ..progress import format_word_list, logger
from ..tokenization import normalize_word
from ..tokenization.languages import get_language_record
from ..vectors import WordVectors
from ..vectors.linalg import FREQUENT_WORD_COUNT, l2_normalize
from .initial_state import InitialState
from .new_words import append_words, is_addable, record_caption_words
from .visual_updates import FUNCTION_WORD_RANK, append_visual_rows

# The roles need more evidence in this order: a name or an unknown word; a subject without an article, which may be a
# name; and any other word, which is often in similar images by chance.
type _Role = Literal["name", "subject", "word"]
_IS_KNOWN_REASON = "it finds its images already"

# The values were chosen on the tune pairs of benchmarks/name_learning.py, and on what unchanged captions teach.
# A percentile is that of a word's images among the others, when a query ranks them: 0.5 is chance.
_MAX_IMAGES, _MAX_REFERENCE_IMAGES = 20, 1000
_MAX_OLD_PERCENTILE, _MAX_OLD_SUBJECT_PERCENTILE = 0.85, 0.8  # a word that reaches it keeps its vector
_MIN_NAME_PERCENTILE, _HIGH_PERCENTILE, _MIN_SENSE_PERCENTILE = 0.6, 0.9, 0.95
# Of the images' mean and the nearest concrete word. Below this range that word is arbitrary, and can be offensive.
_LOW_COSINE, _HIGH_COSINE = 0.38, 0.45
_MIN_SENSE_IMAGES, _MIN_CONCRETE_SENSE_IMAGES, _MIN_SENSE_LOSS_GAIN = 10, 4, 0.1
_MAX_ARTICLE_FRACTION = 0.3  # of a name's occurrences; "an Asian girl" and "the Frisbee" contain no name
_MIN_NAME_RANK = 1000  # a more frequent word has a capital because it begins a sentence
_MAX_CAPITALIZED_FRACTION = 0.5  # of the tokens; above it, the captions are in title case
_CONCRETE_VISUALNESS = 0.5
_DATASET_MEAN_WEIGHT = 0.5  # with 1, a name in a dataset of cats would not mean a cat
_CONTEXT_WEIGHT = 0.3  # of the caption's other words, which explain the scene around the named thing
# The concrete words nearest to the images' mean lack its noise. They raise the precision from five images by a quarter.
_NEIGHBOR_WEIGHT, _NEIGHBOR_TEMPERATURE = 2.0, 0.02
_MIN_OLD_SENSE_WEIGHT = 0.25
_MIN_TRANSLATION_SCORE = 0.5


@dataclass(frozen=True)
class WordResult:
    """A learned word, or a name or an unknown word that was not learned."""

    language: str
    word: str
    is_name: bool
    image_indices: Array
    direction: Array | None = None  # the new visual embedding, as a unit vector in the image space
    nearest_word: str = ""  # the concrete word nearest to its images, if it is near enough
    rejection_reason: str = ""


def _compute_percentile(queries: Array, images: Array, other_images: Array) -> float:
    """Return the fraction of `other_images` that each query ranks below its image, or NaN if there is none."""
    scores, other_scores = (queries * images).sum(1, keepdims=True), queries @ other_images.T
    return float(np.mean((scores > other_scores) + (scores == other_scores) / 2)) if len(other_images) else np.nan


@dataclass(frozen=True)
class _WordLearner:
    """Evaluates the words of one language's captions. Vectors are in the image space, within the span of the axes."""

    text: WordVectors
    visual: WordVectors  # coordinates on the axes, whose norms are their visualness
    english: WordVectors | None
    tokens: Tokens
    images: CaptionSet
    state: InitialState
    can_add_words: bool

    @cached_property
    def _axes(self) -> Array:
        return np.asarray(self.state.feature_axes, np.float32)

    @cached_property
    def _projection(self) -> Array:
        return np.asarray(np.linalg.pinv(self._axes) @ self._axes)

    def _center_features(self, indices: Array) -> Array:
        return l2_normalize(self.images.get_features(indices) - self.state.weights["image_mean"])

    @cached_property
    def _reference_indices(self) -> Array:
        return np.arange(0, len(self.images), len(self.images) // (_MAX_REFERENCE_IMAGES + 1) + 1)

    @cached_property
    def _dataset_offset(self) -> Array:
        return np.asarray(_DATASET_MEAN_WEIGHT * self._center_features(self._reference_indices).mean(0))

    def _embed_images(self, indices: Array) -> Array:
        return l2_normalize((self._center_features(indices) - self._dataset_offset) @ self._projection)

    @cached_property
    def _reference_images(self) -> Array:
        return self._embed_images(self._reference_indices)

    def _project_to_image_space(self, coordinates: Array) -> Array:
        return np.asarray(l2_normalize(coordinates @ self._axes) * np.linalg.norm(coordinates, axis=-1, keepdims=True))

    @cached_property
    def _word_vectors(self) -> Array:
        matches = [self.text.tokenizer.match_word(word) for word in self.tokens.words]
        return self._project_to_image_space(np.nan_to_num(self.visual.embed_matches(matches)))

    @cached_property
    def _caption_words(self) -> csr_array:
        tokens, shape = self.tokens, (len(self.tokens.lengths), len(self.tokens.words))
        return csr_array((np.ones(len(tokens.tokens), np.float32), (tokens.caption_indices, tokens.tokens)), shape)

    @cached_property
    def _concrete_words(self) -> tuple[Array, Array]:
        """The rows and the unit vectors of the frequent concrete lemmas, except for names."""
        coordinates = self.visual.get_rows(slice(FREQUENT_WORD_COUNT))
        is_concrete = np.linalg.norm(coordinates, axis=1) > _CONCRETE_VISUALNESS
        rows = np.flatnonzero(is_concrete & self.text.vocabulary.citation_mask[: len(coordinates)])
        if (listed_mask := self.text.vocabulary.listed_mask) is not None:
            rows = rows[listed_mask[rows]]
        if not get_language_record(self.text.language).capitalizes_nouns:
            rows = rows[[not self.text.words[row][0].isupper() for row in rows]]
        return rows, l2_normalize(coordinates[rows] @ self._axes)

    @cached_property
    def _name_spellings(self) -> set[int]:
        """The caption words whose capital can only mark a name, because they do not begin their caption."""
        tokens, is_title = self.tokens, np.array([word[0].isupper() for word in self.tokens.words])
        inner_tokens = np.delete(tokens.tokens, tokens.caption_starts[tokens.lengths > 0])
        capitalized_tokens = inner_tokens[is_title[inner_tokens]]
        has_title_case = len(capitalized_tokens) > _MAX_CAPITALIZED_FRACTION * len(inner_tokens)
        if has_title_case or get_language_record(self.text.language).capitalizes_nouns:
            return set()
        return set(capitalized_tokens.tolist())

    @cached_property
    def _word_counts(self) -> Array:
        return self.tokens.counts

    @cached_property
    def _article_counts(self) -> Array:
        """How often every caption word follows an article."""
        articles, tokens = get_language_record(self.text.language).articles.split(), self.tokens.tokens
        is_article = np.array([word.lower() in articles for word in self.tokens.words])
        return np.bincount(tokens[1:][is_article[tokens[:-1]]], minlength=len(is_article))

    @cached_property
    def _initial_counts(self) -> Array:
        """How often every caption word begins a caption."""
        tokens = self.tokens
        starts = tokens.caption_starts[tokens.lengths > 0]
        return np.bincount(tokens.tokens[starts], minlength=len(tokens.words))

    def _is_bare_subject(self, spellings: list[int], row: int | None) -> bool:
        """Return whether a word mostly begins its captions, uninflected, as a name does in German and Arabic."""
        word, count = self.tokens.words[spellings[0]], self._word_counts[spellings].sum()
        if word[0].islower() or self._article_counts[spellings].any() or len(spellings) > 1:
            return False
        is_inflected = row is not None and word[0].isupper() and self.text.find_row(word) != row
        return not is_inflected and bool(2 * self._initial_counts[spellings].sum() >= count)

    def _is_name(self, spellings: list[int], row: int | None) -> bool:
        words = [self.tokens.words[index] for index in spellings]
        if any(word[0].islower() for word in words) or (row is not None and row < _MIN_NAME_RANK):
            return False
        if row is not None and words[0][0].isupper() and not words[0].istitle():  # T-shirt, SUV
            return False
        if self._article_counts[spellings].sum() > _MAX_ARTICLE_FRACTION * self._word_counts[spellings].sum():
            return False
        if self._name_spellings.intersection(spellings):
            return True
        if row is None:
            return False
        if words[0].istitle() and not get_language_record(self.text.language).capitalizes_nouns:
            return words[0].lower() == self.text.words[row].lower()  # "Pepper sleeps", but not "Skiers race"
        if self.english is None:
            return False
        if words[0] in self.english and np.linalg.norm(self._word_vectors[spellings[0]]) < _CONCRETE_VISUALNESS:
            return True
        return self._has_english_name(row)

    def _has_english_name(self, row: int | None) -> bool:
        """Return whether the nearest English word has a capital, which only names have there."""
        space = self.text.origin.space
        if row is None or self.english is None or space is None or space != self.english.origin.space:
            return False
        return bool(self.english.similar_by_vector(self.text.get_rows(row), 1)[0][0].istitle())

    def _compute_loss(self, captions: Array, images: Array) -> float:
        queries = l2_normalize(captions) / self.state.config.temperature
        return float(np.mean(logsumexp(queries @ self._reference_images.T, axis=1) - (queries * images).sum(1)))

    def _estimate_direction(self, images: Array, contexts: Array) -> tuple[Array, float, str]:
        """Return what `images` show apart from their `contexts`, and the nearest concrete word's cosine and text."""
        direction = l2_normalize((images - _CONTEXT_WEIGHT * l2_normalize(contexts)).mean(0))
        rows, vectors = self._concrete_words
        cosines = vectors @ direction
        if (max_cosine := float(cosines.max(initial=0))) <= _LOW_COSINE:
            return direction, max_cosine, ""
        weight = np.interp(max_cosine, [_LOW_COSINE, _HIGH_COSINE], [0, _NEIGHBOR_WEIGHT])
        neighbor_mean = l2_normalize(softmax(cosines / _NEIGHBOR_TEMPERATURE) @ vectors)
        word = self.text.words[rows[cosines.argmax()]] if max_cosine >= _HIGH_COSINE else ""
        return l2_normalize(direction + weight * neighbor_mean), max_cosine, word

    def _evaluate_images(
        self, result: WordResult, old_vector: Array, caption_indices: Array, role: _Role
    ) -> WordResult:
        """Complete `result` with the direction that the word's images give it, or with the reason for giving none."""
        image_indices, first_captions = np.unique(self.tokens.image_indices[caption_indices], return_index=True)
        images = self._embed_images(result.image_indices)
        other_images = self._reference_images[~np.isin(self._reference_indices, image_indices)]
        old_percentile = _compute_percentile(old_vector[None], images, other_images)
        if old_percentile >= (_MAX_OLD_SUBJECT_PERCENTILE if role == "subject" else _MAX_OLD_PERCENTILE):
            return replace(result, rejection_reason=_IS_KNOWN_REASON)
        new_vectors = l2_normalize(images.sum(0) - images)  # for every image, the estimate from the rest
        new_percentile = _compute_percentile(new_vectors, images, other_images)
        rejection = replace(result, rejection_reason="its images have too little in common")
        if role == "word" and not new_percentile >= _MIN_SENSE_PERCENTILE:
            return rejection
        contexts = self._caption_words[caption_indices[first_captions[:_MAX_IMAGES]]] @ self._word_vectors - old_vector
        direction, max_cosine, nearest_word = self._estimate_direction(images, contexts)
        min_percentile = _MIN_NAME_PERCENTILE if role == "name" and max_cosine > _LOW_COSINE else _HIGH_PERCENTILE
        if new_percentile < max(min_percentile, old_percentile) or (role != "name" and max_cosine < _HIGH_COSINE):
            return rejection
        if role == "word":
            # The loss excludes a word such as "growling", whose captions say "dog" already.
            old_loss, new_loss = (self._compute_loss(contexts + vector, images) for vector in (old_vector, new_vectors))
            if old_loss - new_loss < _MIN_SENSE_LOSS_GAIN:
                return rejection
            direction = l2_normalize(direction + max(_MIN_OLD_SENSE_WEIGHT, 2 * old_percentile - 1) * old_vector)
        return replace(result, direction=direction, nearest_word=nearest_word)

    def _select_role(self, spellings: list[int], row: int | None, image_count: int) -> _Role | None:
        """Return the role in which a word is evaluated, or None if it has too few images or is a function word."""
        word, is_frequent = self.tokens.words[spellings[0]], row is not None and row < FUNCTION_WORD_RANK
        if not self.text.tokenizer.match_word(word).rows:
            return "name"
        if (image_count > 1 or self._name_spellings.issuperset(spellings)) and self._is_name(spellings, row):
            return "name"
        if image_count > 1 and self._is_bare_subject(spellings, row) and not (is_frequent and word[0].isupper()):
            return "subject" if not is_frequent or self._has_english_name(row) else None
        is_concrete = np.linalg.norm(self._word_vectors[spellings[0]]) > _CONCRETE_VISUALNESS
        has_enough_images = image_count >= (_MIN_CONCRETE_SENSE_IMAGES if is_concrete else _MIN_SENSE_IMAGES)
        return "word" if has_enough_images and not is_frequent else None

    def _evaluate_word(self, spellings: list[int], row: int | None, caption_indices: Array) -> WordResult | None:
        """Evaluate one lemma. A common word that keeps its sense gives None."""
        word, image_indices = self.tokens.words[spellings[0]], np.unique(self.tokens.image_indices[caption_indices])
        if (role := self._select_role(spellings, row, len(image_indices))) is None:
            return None
        is_name = role != "word" and not word[0].islower()
        result = WordResult(self.text.language, word, is_name, image_indices[:_MAX_IMAGES])
        if len(image_indices) == 1:
            result = replace(result, rejection_reason="in only one image")
        elif (row is None or is_name) and not self.can_add_words:
            result = replace(result, rejection_reason="`add_words=False` is set")
        elif row is None and not is_addable(word):
            result = replace(result, rejection_reason="a number, or too long")
        else:
            result = self._evaluate_images(result, self._word_vectors[spellings[0]], caption_indices, role)
        is_reported = role == "name" or (role == "subject" and result.rejection_reason != _IS_KNOWN_REASON)
        return result if is_reported or result.direction is not None else None

    def evaluate_words(self) -> list[WordResult]:
        vocabulary, groups = self.text.vocabulary, dict[tuple[int | str, bool], list[int]]()
        for index in np.argsort(-self._word_counts, kind="stable").tolist():
            row = vocabulary.find_row(word := self.tokens.words[index])
            if any(map(str.isalpha, word)):
                key = normalize_word(word, vocabulary.language) if row is None else vocabulary.get_lemma_row(row)
                # "Rocky" within a sentence is another word than "rocky".
                groups.setdefault((key, index in self._name_spellings), []).append(index)
        word_captions, results = self._caption_words.T.tocsr(), []
        for (key, _), spellings in groups.items():
            bounds = (word_captions.indptr[index : index + 2] for index in spellings)
            caption_indices = np.concatenate([word_captions.indices[start:stop] for start, stop in bounds])
            results.append(self._evaluate_word(spellings, None if isinstance(key, str) else key, caption_indices))
        return [result for result in results if result is not None]


def find_learnable_words(
    state: InitialState, images: CaptionSet, english: WordVectors | None, can_add_words: bool
) -> list[WordResult]:
    """Evaluate every word of the captions on the first images that it describes. `english` helps to find names."""
    text = link_tables(state.text, state.text.__getitem__)
    visual, results = link_rows(text, lambda language: state.looks[language].get_word_rows(1)), []
    for language in images.captions:
        tokens = Tokens.from_captions(images, text[language].tokenizer, state.config.phrases)
        learner = _WordLearner(text[language], visual[language], english, tokens, images, state, can_add_words)
        results += learner.evaluate_words() if tokens.words else []
    return results


def list_required_words(results: list[WordResult], state: InitialState) -> dict[str, set[str]]:
    """List the learned words that need a row of their own: unknown ones, and names such as Pepper beside "pepper"."""
    words: dict[str, set[str]] = {language: set() for language in state.text}
    for result in results:
        if result.direction is not None and (result.is_name or result.word not in state.text[result.language]):
            words[result.language].add(result.word)
    return words


def _translate_word(result: WordResult, target: WordVectors, base: GroundedVectors) -> str | None:
    """Translate a learned word. A name is translated only into another script, and only if it translates back."""
    source = base.text[result.language] if result.language in base and target.language in base else None
    if source is None or result.word not in source or not source.origin.space:
        return None
    if source.origin.space != target.origin.space:
        return None
    [(word, score)] = base.translate(result.word, source.language, target.language, topn=1)
    if result.is_name:
        has_other_script = word[0].istitle() != result.word[0].istitle() and not word[0].islower()
        if not has_other_script or base.translate(word, target.language, source.language, 1)[0][0] != result.word:
            return None
    return word if score >= _MIN_TRANSLATION_SCORE else None


def _add_names(state: InitialState, results: list[WordResult]) -> InitialState:
    """Give a name from another language its own row beside "max", and record all names as caption words."""
    text, visual_embeddings = dict(state.text), dict(state.looks)
    for language, table in state.text.items():
        names = [result.word for result in results if result.is_name and result.word in table]
        other_names = [result.word for result in results if result.is_name and result.language != language]
        new_names = [name for name in dict.fromkeys(names) if name in other_names and name not in table.key_to_index]
        if new_names:
            rows, embeddings = list(map(table.get_index, new_names)), visual_embeddings[language]
            table = append_words(table, new_names, np.arange(len(rows)), table.get_rows(rows))
            indices = np.append(embeddings.visual_row_indices, embeddings.visual_row_indices[rows])
            visual_embeddings[language] = replace(embeddings, visual_row_indices=indices)
        text[language] = record_caption_words(table, names)
    return replace(state, text=text, looks=visual_embeddings)


def apply_learned_words(state: InitialState, results: list[WordResult], base: GroundedVectors) -> InitialState:
    """Give every learned lemma, and its equivalents in the other languages, a new row with a visualness of 1."""
    learned = [result for result in results if result.direction is not None]
    state = _add_names(state, learned)
    inverse_axes, visual_embeddings = np.linalg.pinv(np.asarray(state.feature_axes, np.float32)), dict(state.looks)
    for language, table in state.text.items():
        vocabulary, directions = table.vocabulary, {}
        for result in sorted(learned, key=lambda result: result.language == language):  # its own captions come last
            words = [result.word] if result.is_name or result.language == language else []
            words += filter(None, [_translate_word(result, table, base)]) if result.language != language else ()
            for word in filter(table.has_index_for, words):
                directions[vocabulary.get_lemma_row(table.get_index(word))] = result.direction
        if not directions:
            continue
        old_indices = visual_embeddings[language].visual_row_indices
        new_indices = old_indices.copy()
        for visual_row, lemma in enumerate(directions, len(visual_embeddings[language].initial_vectors)):
            sharing_rows = np.flatnonzero(old_indices == old_indices[lemma]).tolist()
            new_indices[[lemma, *(row for row in sharing_rows if vocabulary.get_lemma_row(row) == lemma)]] = visual_row
        coordinates = l2_normalize(np.array(list(directions.values())) @ inverse_axes)
        visual_embeddings[language] = append_visual_rows(visual_embeddings[language], coordinates, new_indices)
    return replace(state, looks=visual_embeddings)


def count_learned_words(results: list[WordResult]) -> dict[str, int]:
    """Count by language. The words themselves may be private, and so are only logged."""
    return dict(Counter(result.language for result in results if result.direction is not None))


def log_word_results(results: list[WordResult]) -> None:
    """Log which words were learned, which names and unknown words were not, and why."""
    lines: dict[str, list[str]] = {}
    for result in sorted(results, key=lambda result: (result.direction is None, -len(result.image_indices))):
        if result.direction is None:
            lines.setdefault(f"Not learned in {result.language} ({result.rejection_reason})", []).append(result.word)
        else:
            resemblance = f", which resemble {result.nearest_word}" if result.nearest_word else ""
            entry = f"{result.word} (from {len(result.image_indices)} images{resemblance})"
            lines.setdefault(f"Learned in {result.language}", []).append(entry)
    if not count_learned_words(results):
        logger.info("No name, new word or new sense was learned.")
    for title, entries in lines.items():
        logger.info(f"{title}: {format_word_list(entries)}")

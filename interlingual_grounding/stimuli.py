"""Score lists of words and of word pairs, such as the stimuli of a psycholinguistic experiment."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .arguments import check_integer, convert_texts
from .errors import InputError
from .immutable import Array
from .pretrained import GroundedVectors
from .pretrained.state import get_visualness_vectors
from .vectors.linalg import FREQUENT_WORD_COUNT, compute_paired_cosines, fit_procrustes, l2_normalize, pad_embeddings
from .vectors.neighbors import Ranking, find_neighbors

type Columns = dict[str, list[Any]]
DENSITY_NEIGHBOR_COUNT = 10  # the density of a word is its mean cosine to this many nearest neighbors


def _to_cells(values: Array, decimals: int = 6) -> list[float | None]:
    """Round `values`, and replace NaN by None."""
    return [None if value != value else value for value in values.astype(np.float64).round(decimals).tolist()]


class _WordColumn:
    """A column of words. Measures are computed once per distinct word, and are NaN for a missing word."""

    def __init__(self, model: GroundedVectors, words: Iterable[Any], language: str, compose: bool, correct: bool):
        self._model, self._language, self._vocabulary = model, language, model.text[language].vocabulary
        ids_by_word: dict[str, int] = {}
        texts = convert_texts(words, "words", allow_null=True)
        self.word_ids = np.fromiter((ids_by_word.setdefault(word, len(ids_by_word)) for word in texts), np.intp)
        tokenizer = model.text[language].tokenizer
        self._words = tokenizer.restore_case([*ids_by_word])
        self._matches = [tokenizer.match_text(word, compose, correct) for word in self._words]

    def expand_to_rows(self, values: list[Any]) -> list[Any]:
        """Convert one value per distinct word to one value per row."""
        return list(map(values.__getitem__, self.word_ids.tolist()))

    def embed_words(self, space: str) -> Array:
        return self._model.space(space, self._language).embed_matches(self._matches)

    def _compute_shifts(self) -> Array:
        """Compute the cosine distance between the text and grounded vectors, after removing the global rotation.

        Only the text part is rotated. The visual part is new, and a rotation into it would understate the shift.
        """
        text, grounded = self._model.text[self._language], self._model[self._language]
        center, text_dim = self._model.centres[self._language], grounded.vector_size - self._model.visual_width
        rotation = fit_procrustes(
            l2_normalize(text.get_rows(slice(FREQUENT_WORD_COUNT)) - center),
            l2_normalize(grounded.get_rows(slice(FREQUENT_WORD_COUNT))[:, :text_dim]),
        )
        rotated = pad_embeddings((self.embed_words("text") - center) @ rotation, grounded.vector_size)
        return np.asarray(1 - np.sum(l2_normalize(rotated) * l2_normalize(self.embed_words("grounded")), axis=1))

    def _compute_densities(self, space: str, forms: bool) -> Array:
        word_ids = [word_id for word_id, match in enumerate(self._matches) if match.rows]
        excluded_rows = [set(match.rows) if len(match.rows) == 1 else set() for match in self._matches if match.rows]
        index, queries = self._model.space(space, self._language).index, self.embed_words(space)[word_ids]
        rankings = find_neighbors(index, self._vocabulary, queries, excluded_rows, DENSITY_NEIGHBOR_COUNT, forms=forms)
        densities = np.full(len(self._matches), np.nan)
        densities[word_ids] = [np.mean([cosine for _, cosine in ranking] or np.nan) for ranking in rankings]
        return densities

    def _describe_matches(self) -> Columns:
        parts = [" + ".join(match.parts) for match in self._matches]
        return {"status": [match.status for match in self._matches], "parts": parts}

    def tabulate_rankings(
        self, rank_words: Callable[..., list[Ranking]], space: str, topn: int, word_name: str, score_name: str
    ) -> Columns:
        """Call `rank_words` with the words that have a vector in `space`, and return two columns for each rank."""
        check_integer(topn, "topn")
        word_ids = np.flatnonzero(np.nan_to_num(self.embed_words(space)).any(axis=1)).tolist()
        queries = [
            self._matches[i].parts[0] if self._matches[i].status == "corrected" else self._words[i] for i in word_ids
        ]
        rankings = dict(zip(word_ids, rank_words(queries, topn=topn) if queries else (), strict=True))
        columns = self._describe_matches()
        for rank in range(min(topn, max(map(len, rankings.values()), default=1))):
            entries = [rankings.get(word_id, [])[rank : rank + 1] for word_id in range(len(self._words))]
            columns[f"{word_name}{rank + 1}"] = [entry[0][0] if entry else None for entry in entries]
            columns[f"{score_name}{rank + 1}"] = [round(entry[0][1], 3) if entry else None for entry in entries]
        return {name: self.expand_to_rows(values) for name, values in columns.items()}

    def compute_measures(
        self, suffix: str, space: str, shift: bool, density: bool, forms: bool, lemma: bool, frequency: bool
    ) -> Columns:
        vocabulary, matches, columns = self._vocabulary, self._matches, self._describe_matches()
        # A composed or foreign word has neither the lemma nor the frequency of its parts.
        rows = [match.rows[0] if match.status in ("found", "normalised", "corrected") else None for match in matches]
        if lemma:
            columns["lemma"] = [
                None if row is None else vocabulary.words[vocabulary.get_lemma_row(row)] for row in rows
            ]
        if frequency:
            if (zipfs := vocabulary.zipfs) is None:
                raise InputError(f"This model's {self._language} table has no frequencies. The presets' tables do.")
            columns["frequency"] = _to_cells(np.array([np.nan if row is None else zipfs[row] for row in rows]), 2)
        if self._model.looks:
            visualness = get_visualness_vectors(self._model, self._language).embed_matches(matches)
            columns["visualness"] = _to_cells(visualness[:, 0].clip(0, 1))
        if shift:
            columns["shift"] = _to_cells(self._compute_shifts())
        if density:
            columns["density"] = _to_cells(self._compute_densities(space, forms))
        return {name + suffix: self.expand_to_rows(values) for name, values in columns.items()}


def score_words(
    model: GroundedVectors,
    words: Iterable[str],
    language: str,
    *,
    space: str = "grounded",
    vectors: bool = True,
    text: bool = False,
    shift: bool = False,
    density: bool = False,
    forms: bool = False,
    lemma: bool = False,
    frequency: bool = False,
    compose: bool = True,
    correct: bool = False,
) -> Columns:
    """Compute each word's vector, and the measures on which stimuli are matched.

    Args:
        model: The model to query.
        words: Words or phrases. None and NaN are missing.
        language: The language code of `words`.
        space: The space of the vectors and the density: "grounded", "text", "visual" or "appearance".
        vectors: Add the vectors, as `d1`, `d2` and so on, or under the attributes' names.
        text: Add the vectors before grounding, as `text_d1` and so on.
        shift: Add the cosine distance by which grounding moved each word, from 0 to 2.
        density: Add each word's mean cosine to its ten nearest neighbors.
        forms: Allow several inflections of a lemma among those neighbors, including the word's own.
        lemma: Add each word's lemma.
        frequency: Add each word's Zipf frequency: the log10 of its occurrences per billion words.
        compose: Compose an out-of-vocabulary word from its parts.
        correct: Replace an out-of-vocabulary word by a vocabulary word at edit distance 1.

    Returns:
        Columns with one row per word, for `pandas.DataFrame`: `status`, `parts`, `visualness` if the model has
        visual vectors, and the requested ones. The numeric values of a missing word are None.

    >>> from interlingual_grounding import WordVectors
    >>> model = GroundedVectors({"en": WordVectors(["cat", "dog"], np.eye(2))}, np.eye(2))
    >>> score_words(model, ["Dog", None], "en")
    {'status': ['normalised', 'missing'], 'parts': ['dog', ''], 'd1': [0.0, None], 'd2': [1.0, None]}
    """
    model.space(space, language)  # validates `space`, even if no column uses it
    word_column = _WordColumn(model, words, language, compose, correct)
    columns = word_column.compute_measures("", space, shift, density, forms, lemma, frequency)
    for prefix, vector_space, is_requested in (("d", space, vectors), ("text_d", "text", text)):
        if is_requested:
            for dimension, values in enumerate(word_column.embed_words(vector_space).T, 1):
                name = model.attribute_names[dimension - 1] if vector_space == "appearance" else f"{prefix}{dimension}"
                columns[name] = word_column.expand_to_rows(_to_cells(values))
    return columns


def _split_pairs(pairs: Iterable[Sequence[str]]) -> tuple[list[str], list[str]]:
    first_words, second_words = [], []
    for index, pair in enumerate(pairs):
        if getattr(pair, "_fields", ())[:1] == ("Index",):  # a row of pandas' `itertuples`
            pair = pair[1:]
        if isinstance(pair, str | bytes) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"Each of `pairs` must be two words. Received at position {index}: {pair!r}.")
        first, second = pair
        first_words.append(first)
        second_words.append(second)
    return first_words, second_words


def _compute_cosines(first: _WordColumn, second: _WordColumn, space: str) -> list[float | None]:
    first_vectors, second_vectors = first.embed_words(space), second.embed_words(space)
    if first_vectors.shape[1] != second_vectors.shape[1]:
        raise InputError(f"The {space} vectors of the two languages differ in dimension, so they have no cosine.")
    return _to_cells(compute_paired_cosines(first_vectors, first.word_ids, second_vectors, second.word_ids))


def score_pairs(
    model: GroundedVectors,
    pairs: Iterable[Sequence[str]],
    language: str,
    second_language: str | None = None,
    *,
    space: str = "grounded",
    text: bool = False,
    shift: bool = False,
    density: bool = False,
    forms: bool = False,
    lemma: bool = False,
    frequency: bool = False,
    compose: bool = True,
    correct: bool = False,
) -> Columns:
    """Compute each pair's cosine similarity, and the measures of `score_words` for both of its words.

    Args:
        model: The model to query.
        pairs: An iterable of word pairs, such as a `zip` or a data frame's `itertuples()`.
        language: The language code of the words.
        second_language: The language code of each pair's second word, if it differs.
        space: The space of `similarity` and the density: "grounded", "text", "visual" or "appearance".
        text: Add the cosine before grounding, as `text_similarity`.
        shift: Add the cosine distance by which grounding moved each word, from 0 to 2.
        density: Add each word's mean cosine to its ten nearest neighbors.
        forms: Allow several inflections of a lemma among those neighbors, including the word's own.
        lemma: Add each word's lemma.
        frequency: Add each word's Zipf frequency: the log10 of its occurrences per billion words.
        compose: Compose an out-of-vocabulary word from its parts.
        correct: Replace an out-of-vocabulary word by a vocabulary word at edit distance 1.

    Returns:
        Columns with one row per pair: `similarity`, `visual_similarity` if the model has visual vectors, and the
        per-word columns, whose names end in 1 and 2. The cosines of a pair with a missing word are None.

    >>> from interlingual_grounding import WordVectors
    >>> model = GroundedVectors({"en": WordVectors(["cat", "dog"], np.array([[1, 0], [3, 4]]))}, np.eye(2))
    >>> score_pairs(model, zip(["cat", "cat"], ["dog", "xqzv"]), "en")["similarity"]
    [0.6, None]
    """
    first_words, second_words = _split_pairs(pairs)
    first = _WordColumn(model, first_words, language, compose, correct)
    second = _WordColumn(model, second_words, second_language or language, compose, correct)
    columns = {"similarity": _compute_cosines(first, second, space)}
    if text:
        columns["text_similarity"] = _compute_cosines(first, second, "text")
    if model.looks:
        columns["visual_similarity"] = _compute_cosines(first, second, "visual")
    options = space, shift, density, forms, lemma, frequency
    return columns | first.compute_measures("1", *options) | second.compute_measures("2", *options)


def list_neighbors(
    model: GroundedVectors,
    words: Iterable[str],
    language: str,
    *,
    space: str = "grounded",
    topn: int = 10,
    compose: bool = True,
    correct: bool = False,
    **options: Any,
) -> Columns:
    """Return `status`, `parts`, and every word's neighbors with their cosines. `options` go to `most_similar_batch`."""
    table, column = model.space(space, language), _WordColumn(model, words, language, compose, correct)
    return column.tabulate_rankings(partial(table.most_similar_batch, **options), space, topn, "neighbor", "cosine")


def list_translations(
    model: GroundedVectors,
    words: Iterable[str],
    source: str,
    target: str,
    *,
    topn: int = 5,
    forms: bool = False,
    compose: bool = True,
    correct: bool = False,
) -> Columns:
    """Return `status`, `parts`, and every word's translations with their scores."""
    model.check_common_space(source, target)
    translate = partial(model.translate_batch, source=source, target=target, forms=forms)
    column = _WordColumn(model, words, source, compose, correct)
    return column.tabulate_rankings(translate, "grounded", topn, "translation", "score")

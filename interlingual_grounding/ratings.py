"""Extend human ratings to other words and languages, by ridge regression on the word vectors."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from numbers import Real
from typing import Any

import numpy as np

from .arguments import convert_text, convert_texts, is_scalar
from .errors import InputError
from .immutable import Array, ReadOnlyDict
from .pretrained import GroundedVectors
from .spreadsheets import check_ratings
from .tokenization import Vocabulary, detect_language, normalize_word
from .tokenization.vocabulary import DEFAULT_ZIPF
from .vectors.linalg import compute_principal_axes, l2_normalize

FOLD_COUNT = 10  # for cross-validation
MIN_LEMMA_COUNT = 2 * FOLD_COUNT  # two for each fold
_MIN_IN_VOCABULARY_FRACTION = 0.5  # with fewer, as in norms of compounds, composed words are learned from too
_FREQUENCY_SCALE = 0.2  # a frequency then varies about as much as the first principal component of the vectors
_PENALTIES = np.logspace(-3, 2, 21)  # the candidate L2 penalties, relative to the features' mean variance


def _get_frequencies(vocabulary: Vocabulary, words: list[str]) -> Array:
    """Return the scaled Zipf frequencies of every word and of its lemma. A word that the table lacks is rare."""
    rows = np.array([-1 if (row := vocabulary.find_row(word)) is None else row for word in words], np.intp)
    zipfs = np.column_stack([vocabulary.form_zipfs[rows], vocabulary.lemma_zipfs[rows]])
    return _FREQUENCY_SCALE * np.where(rows[:, None] < 0, DEFAULT_ZIPF, zipfs)


def _compute_features(
    model: GroundedVectors, words: list[str], language: str, space: str, compose: bool, uses_frequency: bool
) -> Array:
    """Return the regression inputs, with NaN in the row of a missing word."""
    features = [l2_normalize(model.space(space, language).embed(words, "nan", compose))]
    if space != "text" and model.looks:
        # The grounded vector encodes visualness as a norm, which is not a linear function of it.
        features.append(model.visualness(words, language, compose))
    if uses_frequency:
        features.append(_get_frequencies(model.text[language].vocabulary, words))
    return np.column_stack(features)


def _fit_ridge_cv(features: Array, ratings: Array) -> tuple[Array, float]:
    """Return the weights and the intercept for the penalty with the lowest leave-one-out error."""
    feature_mean, rating_mean = features.mean(0), ratings.mean()
    variances, axes = compute_principal_axes(features - feature_mean)
    components = (features - feature_mean) @ axes
    shrinkage = 1 / (len(features) * (variances[:, None] + _PENALTIES * (variances.mean() or 1)))
    coefficients = shrinkage * (components.T @ (ratings - rating_mean))[:, None]  # one column for each penalty
    leverages = components**2 @ shrinkage + 1 / len(features)
    errors = ((ratings - rating_mean)[:, None] - components @ coefficients) / (1 - leverages)
    weights = axes @ coefficients[:, (errors**2).sum(0).argmin()]
    return weights, float(rating_mean - feature_mean @ weights)


def _predict_out_of_fold(features: Array, ratings: Array, lemmas: Array) -> Array:
    """Predict each rating with a regression that was fitted without any inflection of the word's lemma."""
    groups = np.unique(lemmas, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLD_COUNT
    estimates = np.empty(len(ratings))
    for fold in range(FOLD_COUNT):
        is_held_out, targets = folds == fold, ratings[folds != fold]
        weights, intercept = _fit_ridge_cv(features[~is_held_out], targets)
        estimates[is_held_out] = (features[is_held_out] @ weights + intercept).clip(targets.min(), targets.max())
    return estimates


def _average_ratings(ratings: Any) -> dict[str, float]:
    """Validate `ratings`, and return each word's mean. Rows with a null word or rating are skipped."""
    rows = []
    for index, row in enumerate(ratings.items() if hasattr(ratings, "items") else ratings):
        if isinstance(row, str) or not hasattr(row, "__len__") or len(row) != 2:
            raise InputError(f"`ratings[{index}]` must be a word and its rating. Received: {row!r}.")
        word, rating = row
        word = convert_text(word, f"ratings[{index}]")
        if rating is not None and (not isinstance(rating, Real) or math.isinf(rating)):
            raise InputError(f"The rating of {word!r} must be a number. Received: {rating!r}.")
        if word is not None and rating is not None and not math.isnan(rating):
            rows.append((word, float(rating)))
    check_ratings("`ratings`", rows)
    values_by_word = defaultdict(list)
    for word, rating in rows:
        values_by_word[word].append(rating)
    return {word: sum(values) / len(values) for word, values in values_by_word.items()}


@dataclass(frozen=True, eq=False, repr=False)
class ExtendedRatings:
    """The regression that `extend_ratings` fitted. Pickles contain this module's path and the field names.

    Attributes:
        ratings: The input ratings, by word.
        language: The language of the rated words.
        left_out: The rated words that were not learned from, since the vocabulary lacks them.
        correlation: Pearson's r between the ratings and their cross-validated estimates. It applies to words like
            the rated ones, in their language.
        rank_correlation: Spearman's rho between the same values.
        error: The root mean squared error of those estimates, in the units of the ratings.
    """

    ratings: dict[str, float]
    language: str
    left_out: list[str]
    correlation: float
    rank_correlation: float
    error: float
    _model: GroundedVectors
    _space: str
    _compose: bool
    _weights: Array
    _intercept: float
    _uses_frequency: bool = False  # the default is that of a pickle without this field

    def __repr__(self) -> str:
        word_count = len(self.ratings) - len(self.left_out)
        return f"ExtendedRatings({word_count:,} words in {self.language}, cross-validated r = {self.correlation:.2f})"

    def predict(self, words: str | Iterable[str], language: str | None = None) -> Any:
        """Estimate ratings. A rated word also gets an estimate, not its rating.

        Args:
            words: One word or several.
            language: Any language of the model. Defaults to the language of the ratings.

        Returns:
            One float per word, clipped to the range of the ratings, or a scalar for one string. NaN if missing.
        """
        language, texts = language or self.language, convert_texts(words, "words", allow_null=True)
        if language != self.language and self._space in ("grounded", "text"):
            self._model.check_common_space(self.language, language)
        features = _compute_features(self._model, texts, language, self._space, self._compose, self._uses_frequency)
        if features.shape[1] != len(self._weights):
            raise InputError(f"The {self.language} and {language} vectors differ in dimension, so they share no space.")
        values = self.ratings.values()
        estimates = (features @ self._weights + self._intercept).clip(min(values), max(values))
        return float(estimates[0]) if is_scalar(words) else estimates

    def columns(self, words: Iterable[str], language: str | None = None, name: str = "rating") -> dict[str, list[Any]]:
        """Create spreadsheet columns that keep estimates separate from human ratings.

        Args:
            words: The words, one per row.
            language: Any language of the model. Defaults to the language of the ratings.
            name: The name of the rated property.

        Returns:
            `{name}_estimated` and, in the language of the ratings, `{name}_rated`. A missing value is None.
        """
        words = convert_texts(words, "words", allow_null=True)
        estimates = self.predict(words, language).round(4).tolist()
        columns = {f"{name}_estimated": [None if math.isnan(value) else value for value in estimates]}
        if self._model.text[language or self.language].language == self.language:
            # An exact match takes precedence over another spelling of the word, such as ABEND for Abend.
            ratings_by_key = {self._get_word_key(word): rating for word, rating in reversed(self.ratings.items())}
            rated = [self.ratings.get(word, ratings_by_key.get(self._get_word_key(word))) for word in words]
            columns[f"{name}_rated"] = rated
        return columns

    def _get_word_key(self, word: str) -> int | str:
        row = self._model.text[self.language].find_row(word)
        return normalize_word(word, self.language) if row is None else row


def extend_ratings(
    vectors: GroundedVectors,
    ratings: Mapping[str, float] | Iterable[tuple[str, float]],
    language: str,
    *,
    space: str = "grounded",
    compose: bool = True,
) -> ExtendedRatings:
    """Fit a rating norm, such as concreteness, to estimate it for any word in any language of a model.

    Args:
        vectors: The model.
        ratings: A number for each of at least 20 words, as a mapping, a pandas series or pairs. None and NaN are
            skipped, and a repeated word gets its mean.
        language: The language of the rated words.
        space: The vectors to fit on: "grounded", "text", "visual" or "appearance".
        compose: Compose an out-of-vocabulary word from its parts, instead of treating it as missing.

    Returns:
        An object whose `predict(words, language)` returns estimates, and whose `correlation` gives their accuracy.

    >>> from interlingual_grounding import WordVectors
    >>> angles = np.linspace(0, 1, 30)
    >>> table = WordVectors([f"w{i}" for i in range(30)], np.stack([np.cos(angles), np.sin(angles)], axis=1))
    >>> ratings = {f"w{i}": i for i in range(30) if i != 7}
    >>> norm = extend_ratings(GroundedVectors({"en": table}, np.eye(2)), ratings, "en")
    >>> round(norm.predict("w7")), round(norm.correlation, 2)
    (7, 1.0)
    """
    from scipy.stats import spearmanr

    rated, vocabulary = _average_ratings(ratings), vectors.text[language].vocabulary
    if (detected := detect_language(list(rated), vectors.text, vocabulary.language)) != vocabulary.language:
        raise InputError(f"The rated words appear to be in {detected}, which has far more of them than {language}.")
    matches = {word: vectors.text[language].match(word, compose) for word in rated}
    # A composed word has the vector of its parts, but neither their frequency nor always their rating.
    words = [word for word in rated if word in vectors.text[language]]
    if len(words) < len(rated) * _MIN_IN_VOCABULARY_FRACTION:
        words = [word for word, match in matches.items() if match.rows]
    rows = [matches[word].rows[-1] for word in words]  # past the vocabulary for a word of another language
    lemmas = np.array([vocabulary.get_lemma_row(row) if row < len(vocabulary) else row for row in rows])
    values = np.array([rated[word] for word in words])
    if len(set(lemmas)) < MIN_LEMMA_COUNT:
        raise InputError(
            f"At least {MIN_LEMMA_COUNT} distinct rated words are required, but the {language} vocabulary has "
            f"{len(set(lemmas))} of the {len(rated):,}."
        )
    if values.min() == values.max():
        raise InputError(f"All ratings have the same value, {values[0]:g}, so no regression can be fitted.")
    uses_frequency = all(np.isfinite(table.vocabulary.form_zipfs[0]) for table in vectors.text.values())
    features = _compute_features(vectors, words, language, space, compose, uses_frequency)
    estimates = _predict_out_of_fold(features, values, lemmas)
    weights, intercept = _fit_ridge_cv(features, values)
    return ExtendedRatings(
        ratings=ReadOnlyDict(rated),
        language=vocabulary.language,
        left_out=list(filterfalse(set(words).__contains__, rated)),
        correlation=float(np.corrcoef(estimates, values)[0, 1]),
        rank_correlation=float(spearmanr(estimates, values).statistic),
        error=float(np.sqrt(np.mean((estimates - values) ** 2))),
        _model=vectors,
        _space=space,
        _compose=compose,
        _weights=weights,
        _intercept=intercept,
        _uses_frequency=uses_frequency,
    )

"""Captions as token ids, and shuffled batches of one fixed shape."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from .. import limits
from ..errors import InputError
from ..immutable import Array
from ..tokenization import Match, Tokenizer
from ..vectors import WordVectors
from .captions import CaptionSet

Batch = tuple[dict[str, Array], Array]


@dataclass(frozen=True)
class Tokens:
    """One language's captions, concatenated, as indices into `words`."""

    words: list[str]
    tokens: Array
    lengths: Array
    image_indices: Array  # one per caption, in ascending order

    @classmethod
    def from_captions(cls, images: CaptionSet, tokenizer: Tokenizer, join_phrases: bool = False) -> Tokens:
        """Split the captions in the tokenizer's language. With `join_phrases`, "ice cream" is one token."""
        language, max_characters = tokenizer.vocabulary.language, 100 * limits.CAPTION_WORDS
        texts, image_indices = images.flatten_captions(language)
        tokens, lengths = array("i"), array("i")
        word_ids: dict[str, int] = defaultdict(count().__next__)
        for text, image_index in zip(texts, image_indices.tolist(), strict=True):
            words = tokenizer.split_text(text[:max_characters], join_phrases)
            if len(words) > limits.CAPTION_WORDS or len(text) > max_characters:
                raise InputError(
                    f"A {language} caption of {images.ids[image_index]} is longer than the limit of "
                    f"{limits.CAPTION_WORDS} words."
                )
            tokens.extend(map(word_ids.__getitem__, words))
            lengths.append(len(words))
        return cls(list(word_ids), np.array(tokens), np.array(lengths), image_indices)

    @property
    def counts(self) -> Array:
        """The number of occurrences of every word."""
        return np.bincount(self.tokens, minlength=len(self.words))

    @property
    def caption_starts(self) -> Array:
        """The index of every caption's first token."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def caption_indices(self) -> Array:
        """The caption of every token."""
        return np.arange(len(self.lengths), dtype=np.int32).repeat(self.lengths)

    def map_ids(self, ids: Array) -> Tokens:
        """Replace every token by `ids[token]`. Tokens with id 0 are dropped, and so are captions that become empty."""
        tokens = ids[self.tokens]
        lengths = np.bincount(self.caption_indices[tokens > 0], minlength=len(self.lengths))
        return Tokens([], tokens[tokens > 0], lengths[lengths > 0], self.image_indices[lengths > 0])


@dataclass(frozen=True)
class CaptionVocabulary:
    """The vectors that training needs from a language's table, and its captions as ids into them."""

    entries: list[Match]  # for every id, the table rows that it is composed of
    table: Array
    train: Tokens
    validation: Tokens
    skipped_counts: Counter[str]  # the training words that have no id: unknown ones, and those past the size limit

    @classmethod
    def from_tokens(
        cls, vectors: WordVectors, train: Tokens, validation: Tokens, size: int | None, compose: bool
    ) -> CaptionVocabulary:
        """Assign ids to the `size` most frequent training words or, if `size` is None, to the words of both splits."""
        matches = {word: vectors.tokenizer.match_word(word, compose) for word in train.words + validation.words}
        entries = {word: Match("found", (), match.rows, match.weights) for word, match in matches.items()}
        counts: Counter[Match] = Counter()
        for word, occurrences in zip(train.words, train.counts.tolist(), strict=True):
            counts[entries[word]] += occurrences
        for word in validation.words if size is None else ():
            counts[entries[word]] += 0
        selected = [entry for entry, _ in counts.most_common() if entry.rows][:size]
        ids = {entry: index for index, entry in enumerate(selected, 1)}
        train_ids, validation_ids = (
            split.map_ids(np.array([ids.get(entries[word], 0) for word in split.words], np.int32))
            for split in (train, validation)
        )
        word_counts = zip(train.words, train.counts.tolist(), strict=True)
        skipped_counts = Counter({word: count for word, count in word_counts if entries[word] not in ids})
        return cls(selected, vectors.embed_matches(selected), train_ids, validation_ids, skipped_counts)


class Batches:
    """An epoch has every caption at least once, beside a caption of the same image in every other language.

    A language with fewer captions for an image repeats them. One with none gets a row of padding, as does the rest of
    the last batch. Rows have the length of the longest caption, so nothing is truncated and all batches have one shape.
    """

    def __init__(self, images: CaptionSet, tokens: Mapping[str, Tokens], size: int, seed: int) -> None:
        self.images, self._tokens, self.size, self._seed = images, tokens, size, seed
        self._caption_counts, self._offsets, self._max_lengths = {}, {}, {}
        for language, captions in tokens.items():
            self._caption_counts[language] = np.bincount(captions.image_indices, minlength=len(images))
            self._offsets[language] = captions.caption_starts
            self._max_lengths[language] = int(captions.lengths.max(initial=1))
        sample_counts = np.max(list(self._caption_counts.values()), axis=0)
        self._sample_images = np.arange(len(images)).repeat(sample_counts)
        first_samples = (np.cumsum(sample_counts) - sample_counts).repeat(sample_counts)
        self._sample_ranks = np.arange(sample_counts.sum()) - first_samples  # among the samples of the same image

    def __len__(self) -> int:
        return -(-len(self._sample_images) // self.size)

    def _sample_captions(self, language: str, rng: np.random.Generator) -> Array:
        """Draw every sample's caption index in `language`, or -1 if its image has no caption."""
        image_indices, counts = self._tokens[language].image_indices, self._caption_counts[language]
        shuffled = np.append(np.argsort(image_indices + rng.random(len(image_indices)) / 2), -1)
        available, first = counts[self._sample_images], (np.cumsum(counts) - counts)[self._sample_images]
        return shuffled[np.where(available > 0, first + self._sample_ranks % np.maximum(available, 1), -1)]

    def shuffle_epoch(self, epoch: int) -> tuple[dict[str, Array], Array]:
        """Return an epoch's `(steps, size)` caption indices by language, and image indices. The seed decides them."""
        rng = np.random.default_rng([self._seed, epoch])
        captions = {language: self._sample_captions(language, rng) for language in self._tokens}
        sample_count = len(self._sample_images)
        padding = np.full(-sample_count % self.size, -1)
        order = np.append(rng.permutation(sample_count), padding).reshape(-1, self.size)
        caption_indices = {language: np.where(order < 0, -1, indices[order]) for language, indices in captions.items()}
        return caption_indices, self._sample_images[order]

    def gather_ids(self, language: str, caption_indices: Array) -> Array:
        """Return the zero-padded token ids of these captions. The index -1 gives a row of padding."""
        captions, positions = self._tokens[language], np.arange(self._max_lengths[language])
        ids = np.zeros((len(caption_indices), len(positions)), np.int32)
        selected = caption_indices[caption_indices >= 0, None]
        tokens = captions.tokens.take(self._offsets[language][selected] + positions, mode="clip")
        ids[caption_indices >= 0] = np.where(positions < captions.lengths[selected], tokens, 0)
        return ids

    def iterate_epoch(self, epoch: int, first_step: int = 0, rows: slice = slice(None)) -> Iterator[Batch]:
        """Yield the token ids and the image features of an epoch's batches from `first_step` on, or `rows` of them."""
        caption_indices, image_indices = self.shuffle_epoch(epoch)
        for step in range(first_step, len(self)):
            ids = {
                language: self.gather_ids(language, indices[step, rows])
                for language, indices in caption_indices.items()
            }
            yield ids, self.images.get_features(image_indices[step, rows])

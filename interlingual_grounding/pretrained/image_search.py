"""Images in a model's image space: encoding them, searching them by a query, and labelling them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL.Image import Image

from ..arguments import check_integer, require_text
from ..errors import InputError, UnknownWordError
from ..files import StrPath
from ..hardware import process_blocks, split_range
from ..images.decoding import encode_thumbnail
from ..images.encoders import ImageEncoder, get_image_encoder
from ..images.features import ImageSource, ProgressCallback, extract_directory_features, extract_features
from ..immutable import Array
from ..progress import logger
from ..tokenization.negation import split_negations
from ..vectors.linalg import FREQUENT_WORD_COUNT, l2_normalize
from ..vectors.neighbors import Ranking
from .sentence_encoding import encode_features, encode_sentences, get_image_mean
from .state import ModelState, get_visual_embeddings

_IMAGE_TYPES = (str, os.PathLike, bytes, Image)
_BLOCK_SIZE = 256  # images whose features stay in the processor's cache
_NEGATION_WEIGHT = 0.7  # on ten queries, the negated thing is then in 3% of the first 20 images, instead of 45%
_MIN_LABEL_ZIPF, _MIN_LABEL_VISUALNESS = 2, 0.5
# Per factor of ten by which a label is rarer than a common word, so that "bird" precedes a doubtful "flycatcher".
_RARITY_PENALTY, _COMMON_LABEL_ZIPF = 0.02, 4.5
type ImageRanking = list[tuple[Path, float]]


def get_model_image_encoder(model: ModelState) -> ImageEncoder:
    if model.config.encoder is None or model.image_encoder is None:
        raise InputError("This model has no caption encoders, so it cannot compare words with images.")
    return get_image_encoder(model.custom_image_encoder or model.image_encoder)


def encode_image(model: ModelState, image: Any) -> Array:
    if (vector := encode_images(model, image)).ndim != 1:
        raise InputError(f"`image` must be one image. Received: {len(vector)} of them.")
    return vector


def _convert_image(image: Any, index: int, encoder: ImageEncoder) -> ImageSource:
    if not isinstance(image, _IMAGE_TYPES):
        raise InputError(f"Expected a path or a PIL image at position {index}. Received: {type(image).__name__}.")
    if isinstance(image, Image):
        return encoder.to_file_bytes(image)
    if isinstance(image, bytes):
        return image
    if (path := Path(image).expanduser()).is_dir():
        raise InputError(f"{path} is a directory. Pass its images, as in sorted(Path(directory).glob('*.jpg')).")
    return path


def encode_images(model: ModelState, images: Any) -> Array:
    """Implement `GroundedVectors.encode_images`."""
    if isinstance(images, _IMAGE_TYPES):
        return encode_images(model, [images])[0]
    if not isinstance(images, Iterable):
        raise InputError(f"`images` must be paths, PIL images or features. Received: {type(images).__name__}.")
    if not hasattr(images, "__array__") or np.asarray(images).dtype.kind not in "fiu":
        images = list(images)
        if not images:
            return np.empty((0, len(get_image_mean(model))), np.float32)
        if any(isinstance(image, _IMAGE_TYPES) or image is None for image in images):
            encoder = get_model_image_encoder(model)
            sources = [_convert_image(image, index, encoder) for index, image in enumerate(images)]
            images = extract_features(sources, encoder, strict=True)
    return encode_features(model, np.asarray(images))


def _log_unknown_words(model: ModelState, texts: Sequence[str], language: str) -> None:
    tokenizer = model.text[language].tokenizer
    for word in dict.fromkeys(word for text in texts for word in tokenizer.split_text(text, model.config.phrases)):
        match = tokenizer.match_word(word, model.config.compose)
        if not match.rows:
            logger.warning(f"{word} is not in the {language} vocabulary, and is skipped.")
        elif match.status in ("composed", "foreign"):
            logger.info(f"{word} is not in the {language} vocabulary. It is {match.status}: {' + '.join(match.parts)}.")


def encode_queries(model: ModelState, texts: Sequence[str], language: str) -> Array:
    """Encode queries or labels. A negated phrase is subtracted, since a caption encoder would count it in favor."""
    vectors = encode_sentences(model, texts, language, "error")
    _log_unknown_words(model, texts, language)
    for index, text in enumerate(texts):
        affirmed, negated = split_negations(text, language)
        if negated:
            parts = np.nan_to_num(encode_sentences(model, [affirmed, *negated], language, "nan"))
            if not parts.any():
                raise UnknownWordError(f"No word of {text!r} but its negation is known in {language}.")
            logger.info(f"These words count against an image: {', '.join(negated)}.")
            vectors[index] = l2_normalize(parts[0] - _NEGATION_WEIGHT * l2_normalize(parts[1:].sum(0)))
    return vectors


class ImageIndex:
    """The images of a directory, encoded once for any number of searches. `GroundedVectors.index_images` creates one.

    Attributes:
        paths: The readable images, as they were when the index was created.
        features: Their features, which `label`, `predict_labels` and `encode_images` accept.
    """

    def __init__(self, model: ModelState, directory: StrPath, progress: ProgressCallback | None = None) -> None:
        self._model, encoder = model, get_model_image_encoder(model)
        self.paths, self.features = extract_directory_features(check_directory(directory), encoder, progress)

    def rank_images(self, query_vector: Array, topn: int) -> ImageRanking:
        """Rank the images by their cosine to a vector.

        Args:
            query_vector: A unit vector, as `encode` and `encode_images` return it.
            topn: The number of results.

        Returns:
            Pairs of an image's path and its cosine, best first.
        """
        check_integer(topn, "topn")
        cosines = np.empty(len(self.paths), np.float32)

        def score_block(block: slice) -> None:
            cosines[block] = encode_features(self._model, self.features[block]) @ query_vector

        process_blocks(score_block, len(self.paths), _BLOCK_SIZE)
        return [(Path(self.paths[row]), float(cosines[row])) for row in np.argsort(-cosines, kind="stable")[:topn]]

    def search(self, query: str, language: str, topn: int = 5) -> ImageRanking:
        """Find the images that match a description.

        Args:
            query: A word or a sentence.
            language: The language code of `query`.
            topn: The number of results.

        Returns:
            What `GroundedVectors.search` returns.
        """
        return self.rank_images(encode_queries(self._model, [require_text(query, "query")], language)[0], topn)

    def create_thumbnail(self, row: int, size: int) -> bytes:
        """Return `paths[row]` as a JPEG file without metadata, whose longer side has at most `size` pixels."""
        return encode_thumbnail(Path(self.paths[row]).read_bytes(), size)


def check_directory(directory: StrPath) -> Path:
    if not (path := Path(directory).expanduser()).is_dir():
        raise InputError(f"{path} is not a directory. The query comes first, then the directory of images.")
    return path


def _select_label_rows(model: ModelState, language: str) -> Array:
    """Select the lemmas that can describe an image: the concrete ones, or without visual vectors the frequent ones."""
    vocabulary = model.text[language].vocabulary
    rows = np.arange(len(vocabulary))
    is_common = rows < FREQUENT_WORD_COUNT if vocabulary.zipfs is None else vocabulary.lemma_zipfs > _MIN_LABEL_ZIPF
    mask = vocabulary.citation_mask & (is_common | (rows >= vocabulary.first_appended_row))
    if model.looks:
        embeddings = get_visual_embeddings(model, language)
        mask &= embeddings.visualness[embeddings.visual_row_indices] > _MIN_LABEL_VISUALNESS
    return np.flatnonzero(mask)


@dataclass(frozen=True)
class ImageLabeler:
    """Ranks labels for images, by their cosine minus their penalty."""

    labels: list[str]
    vectors: Array
    penalties: Array | float = 0.0

    @classmethod
    def from_labels(cls, model: ModelState, labels: Sequence[str], language: str) -> ImageLabeler:
        if len(labels := list(dict.fromkeys(labels))) < 2:
            raise InputError(f"`labels` must contain at least two labels. Received: {labels}.")
        return cls(labels, encode_queries(model, labels, language))

    @classmethod
    def from_vocabulary(cls, model: ModelState, language: str) -> ImageLabeler:
        """Use the language's own words. The result is cached in `model`."""
        vocabulary = model.text[language].vocabulary
        if vocabulary.language not in model.image_labelers:
            rows = _select_label_rows(model, language)
            vectors = encode_sentences(model, [vocabulary.words[row] for row in rows], language, "nan")
            is_encoded = ~np.isnan(vectors[:, 0])
            if not (rows := rows[is_encoded]).size:
                raise InputError(f"The {language} vocabulary has no concrete words. Give the labels to choose from.")
            rarity = np.fmax(_COMMON_LABEL_ZIPF - vocabulary.lemma_zipfs[rows], 0) * (
                rows < vocabulary.first_appended_row
            )
            labels = [vocabulary.words[row] for row in rows]
            model.image_labelers[vocabulary.language] = cls(labels, vectors[is_encoded], _RARITY_PENALTY * rarity)
        return cast(ImageLabeler, model.image_labelers[vocabulary.language])

    def rank_labels(self, images: Array, topn: int) -> Any:
        """Rank the labels for the vector, or for each of the vectors, that `encode_images` returned."""
        check_integer(topn, "topn")
        if images.ndim == 1:
            return self.rank_labels(images[None], topn)[0]
        if images.ndim != 2:
            raise InputError(f"The features must have one row for each image. Received: shape {images.shape}.")
        rankings, topn = list[Ranking](), min(topn, len(self.labels))
        for block in split_range(len(images), _BLOCK_SIZE):
            for scores in images[block] @ self.vectors.T - self.penalties:
                rows = np.flatnonzero(scores >= np.partition(scores, -topn)[-topn])
                rows = rows[np.argsort(-scores[rows], kind="stable")[:topn]]
                rankings.append([(self.labels[row], float(scores[row])) for row in rows])
        return rankings

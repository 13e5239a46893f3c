"""Visual embeddings: from SigLIP 2's text tower, and from a lemma's English senses, translations and neighbors."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from ..immutable import Array
from ..pretrained.visual_embeddings import VisualEmbeddings
from ..tokenization import get_language_record
from ..vectors.linalg import l2_normalize
from ..vectors.matrices import QuantizedRows
from ..vectors.search import NormalizedRows, find_nearest
from .config import VisualConfig
from .senses import SparseMatrix, l1_normalize, sum_rows
from .teachers import encode_in_image_space
from .text_embeddings import LemmaFeatures, PivotLanguage
from .vocabulary import WordList


def _select_encoded_rows(visualness: Array, config: VisualConfig) -> Array:
    is_frequent = np.arange(len(visualness)) < config.always_encoded_count
    return np.flatnonzero(is_frequent | (visualness > config.min_encoded_visualness))


def encode_visual_lemmas(
    lemmas: Sequence[str], language: str, visualness: Array, config: VisualConfig
) -> tuple[Array, Array]:
    """Return the indices and the teacher embeddings of the frequent or visual lemmas. The rest are skipped for speed.

    The embeddings are centered, which removes the component of the prompt and the language.
    """
    rows, prompt = _select_encoded_rows(visualness, config), get_language_record(language).image_prompt
    embeddings = encode_in_image_space([lemmas[row] for row in rows], prompt, language)
    return rows, embeddings - embeddings.mean(0)


def project_teacher_embeddings(
    lemmas: Sequence[str], language: str, visualness: Array, visual_axes: Array, config: VisualConfig
) -> Array:
    """Return the teacher embeddings as unit vectors on `visual_axes`, with zeros for the skipped lemmas."""
    rows, embeddings = encode_visual_lemmas(lemmas, language, visualness, config)
    projected = np.zeros((len(lemmas), len(visual_axes)), np.float32)
    projected[rows] = l2_normalize(embeddings @ np.linalg.pinv(visual_axes))
    return projected


def average_neighbors(
    text: Array, source_text: Array, source_visual: Array, neighbor_count: int, cosine_scale: float
) -> Array:
    """Average `source_visual` over the rows of `source_text` that are nearest to every row of `text`."""
    rows, cosines = find_nearest(NormalizedRows(source_text), text, neighbor_count)
    weights, row_starts = np.exp(cosine_scale * (cosines - 1)), np.arange(len(rows) + 1) * rows.shape[1]
    weight_matrix = csr_array((weights.ravel(), rows.ravel(), row_starts), (len(rows), len(source_text)))
    return l2_normalize(l1_normalize(weight_matrix) @ source_visual)


def sum_by_synset(sense_probabilities: SparseMatrix, embeddings: Array) -> Array:
    """Sum word embeddings per synset, weighted by squared probability: "crane" mostly is the machine, not the bird."""
    sums: Array = sense_probabilities.T.power(2) @ embeddings
    return sums


def compute_visual_embeddings(
    words: WordList, features: LemmaFeatures, pivot: PivotLanguage, config: VisualConfig
) -> Array:
    """Transfer visual embeddings from English, and add the teacher's in proportion to its agreement with them.

    The teacher is less accurate in other languages than in English.
    """
    rows = _select_encoded_rows(pivot.visualness, config)
    transferred = average_neighbors(
        features.text, pivot.text[rows], pivot.visual[rows], config.neighbor_count, config.transfer_cosine_scale
    )
    if pivot.senses is not None and features.sense_probabilities is not None:
        confidence = np.minimum(1, config.min_synset_confidence + sum_rows(pivot.senses.probabilities.T.power(2)))
        synsets = l2_normalize(sum_by_synset(pivot.senses.probabilities, pivot.visual)) * confidence[:, None]
        transferred += config.sense_weight * (features.sense_probabilities @ synsets)
    transferred += config.translation_weight * (features.translations @ pivot.visual)
    direct = project_teacher_embeddings(words.lemmas, words.language, features.visualness, pivot.visual_axes, config)
    agreement = np.einsum("ij,ij->i", direct, l2_normalize(transferred)).clip(0, 1)
    return l2_normalize(transferred + (config.teacher_weight + config.agreement_weight * agreement[:, None]) * direct)


def build_visual_table(words: WordList, features: LemmaFeatures, embeddings: Array) -> VisualEmbeddings:
    """Quantize the lemmas' `embeddings` to four bits per value."""
    return VisualEmbeddings(QuantizedRows.fit(embeddings), features.visualness.astype(np.float16), words.lemma_indices)

"""Generated objects with known visual embeddings, an untrained model that approximates them, and captioned images."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import interlingual_grounding as ig
from interlingual_grounding.pretrained.visual_embeddings import VisualEmbeddings
from interlingual_grounding.tokenization.vocabulary import Vocabulary
from interlingual_grounding.vectors import EmbeddingMetadata
from interlingual_grounding.vectors.linalg import create_random_rotation, l2_normalize
from interlingual_grounding.vectors.matrices import DenseRows

_SEEN = "dog Hund, cat Katze, horse Pferd, bird Vogel, boat Boot, tree Baum, ball Ball, child Kind, car Auto, lake See"
_UNSEEN = (
    "puppy Welpe, terrier Terrier, lemon Zitrone, hammer Hammer, chair Stuhl, bread Brot, server Rechner, lamp Lampe, "
    "spoon Löffel, clock Uhr, cheese Käse, piano Klavier, drill Bohrer, onion Zwiebel, sofa Sofa, shoe Schuh"
)
_OBJECTS = [pair.split() for pair in f"{_SEEN}, {_UNSEEN}".split(", ")]
_FUNCTION_WORDS = [["one", "ein"], ["and", "und"], ["near", "neben"]]
_PLURAL_SUFFIXES = {"en": "s", "de": "en"}
_TEMPLATES = {"en": "one {} and one {} near one {}", "de": "ein {} und ein {} neben ein {}"}
SEEN_COUNT = _SEEN.count(",") + 1  # the first objects, which are the only ones in the images
EMBEDDING_DIM, FEATURE_DIM = 64, 80
AXES = create_random_rotation(FEATURE_DIM)[:EMBEDDING_DIM]
NAMES = {language: [names[index] for names in _OBJECTS] for index, language in enumerate(_PLURAL_SUFFIXES)}


def _create_directions(seed):
    rows = l2_normalize(np.random.default_rng(seed).normal(size=(len(_OBJECTS) + len(_FUNCTION_WORDS), EMBEDDING_DIM)))
    dog_hyponyms = slice(SEEN_COUNT, SEEN_COUNT + 2)
    rows[dog_hyponyms] = l2_normalize(rows[0] + 0.5 * rows[dog_hyponyms])
    return rows.astype(np.float32)


TRUE_EMBEDDINGS = _create_directions(0)[: len(_OBJECTS)]


def create_untrained_model():
    text, visual = {}, {}
    metadata = EmbeddingMetadata(name="generated", terms=("Generated.",), is_conditioned=True, space="generated")
    visualness = np.float16([0.9] * len(_OBJECTS) + [0.05] * len(_FUNCTION_WORDS))
    noisy_directions = DenseRows(l2_normalize(_create_directions(0) + 0.6 * _create_directions(4)))
    for index, (language, suffix) in enumerate(_PLURAL_SUFFIXES.items()):
        lemmas = [names[index] for names in _OBJECTS + _FUNCTION_WORDS]
        rows = np.append(np.arange(len(lemmas)), np.arange(len(_OBJECTS))).astype(np.int32)
        vocabulary = Vocabulary([*lemmas, *(name + suffix for name in NAMES[language])], language, rows)
        vectors = l2_normalize(_create_directions(1) + 0.2 * _create_directions(2 + index))
        text[language] = ig.WordVectors(vocabulary, vectors[rows], origin=metadata)
        visual[language] = VisualEmbeddings(noisy_directions, visualness, rows)
    config = ig.Config(visual_weight=1.2)
    return ig.GroundedVectors(text, np.eye(EMBEDDING_DIM), config=config, looks=visual, visual_axes=AXES)


def create_features(embeddings, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.06, (len(embeddings), FEATURE_DIM))
    return (embeddings @ AXES + 0.5 + noise).astype(np.float32)


def write_dataset(path, image_count=400, seed=0, dog="dog", languages=("en", "de"), column="siglip2_base"):
    """Write images that show three seen objects. `dog` is the English captions' word for a dog."""
    rng = np.random.default_rng(seed)
    scenes = np.array([rng.choice(SEEN_COUNT, 3, replace=False) for _ in range(image_count)])
    names = NAMES | {"en": [dog, *NAMES["en"][1:]]}
    captions = {
        language: [_TEMPLATES[language].format(*(names[language][index] for index in scene)) for scene in scenes]
        for language in languages
    }
    pq.write_table(pa.table({**captions, column: list(create_features(TRUE_EMBEDDINGS[scenes].sum(1), seed))}), path)
    return path

"""A model of a few words with all features of the presets: cased words, lemmas, phrases, visual vectors, encoders."""

import numpy as np

from interlingual_grounding import Config, GroundedVectors, WordVectors
from interlingual_grounding.pretrained.visual_embeddings import VisualEmbeddings
from interlingual_grounding.tokenization.vocabulary import Vocabulary
from interlingual_grounding.vectors import EmbeddingMetadata
from interlingual_grounding.vectors.linalg import l2_normalize
from interlingual_grounding.vectors.matrices import DenseRows

WORDS = {  # the second word is an inflection of the first, and the last has a visualness of 0
    "en": "dog,dogs,a,sea,lion,sea lion,New York,new,basket,cat,eat,street,T-shirt,42,although",
    "de": "Hund,Hunde,ein,Essen,essen,Straße,Korb,Katze,Bär,T-Shirt,New York,rot,42,Löwe,obwohl",
    "ar": "كلب,كلاب,أسد,قطة,في,شارع,أسد البحر,البحر,سلة,أحمر,دب,يأكل,42,جديد,لكن",
}
TERMS = "Only for pets."


def create_pet_model(text_dim=6, visual_dim=4, feature_dim=10):
    rng, grounded_dim = np.random.default_rng(0), text_dim + visual_dim
    tables, visual_embeddings, encoders = {}, {}, {"image_mean": rng.normal(size=feature_dim).astype(np.float32)}
    for language, word_list in WORDS.items():
        words = word_list.split(",")
        lemmas = np.array([0, 0, *range(2, len(words))], np.int32)
        vocabulary = Vocabulary(words, language, lemmas, np.linspace(6, 2.5, len(words)).astype(np.float16))
        vectors = l2_normalize(rng.normal(size=(len(words), text_dim)))
        vectors[1] = vectors[0] + 0.05
        tables[language] = WordVectors(vocabulary, vectors, origin=EmbeddingMetadata(release="9.9", space="pets"))
        directions = l2_normalize(rng.normal(size=(len(words), visual_dim))).astype(np.float32)
        visualness = np.linspace(1, 0, len(words), dtype=np.float32)
        visual_embeddings[language] = VisualEmbeddings(DenseRows(directions), visualness, lemmas)
        shapes = {"gate": (grounded_dim, 1), "kernel": (grounded_dim, feature_dim), "bias": (feature_dim,)}
        encoders |= {f"{language}.{name}": rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return GroundedVectors(
        tables,
        np.linalg.qr(rng.normal(size=(text_dim, text_dim)))[0],
        encoders=encoders,
        config=Config(encoder="mean", phrases=True, visual_weight=1.0),
        looks=visual_embeddings,
        visual_axes=np.linalg.qr(rng.normal(size=(feature_dim, visual_dim)))[0].T.astype(np.float32),
        info={"terms": [TERMS]},
    )

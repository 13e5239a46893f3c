"""Export German vectors to gensim, and the German caption encoder to model2vec.

Needs model2vec, and gensim, which only conda-forge builds for Python 3.14.
"""

import tempfile
from pathlib import Path

from gensim.models import KeyedVectors
from model2vec import StaticModel

import interlingual_grounding as ig

vectors = ig.load("de")
sentence = "Ein Hund läuft auf der Straße"

with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(temporary_directory)

    # gensim does not normalize words, so the export contains both "Ein" and "ein". The limits keep this example quick.
    vectors["de"].export(directory / "de.bin", limit=5_000, spellings="typed")
    keyed_vectors = KeyedVectors.load_word2vec_format(directory / "de.bin", binary=True)
    print("gensim finds", [word for word in sentence.split() if word in keyed_vectors])

    # sentence_transformers.SentenceTransformer opens the same directory.
    vectors.export_model2vec(directory / "static", "de", limit=5_000)
    model2vec_vector = StaticModel.from_pretrained(directory / "static").encode(sentence)
    print(f"model2vec's cosine to `encode`: {model2vec_vector @ vectors.encode(sentence, 'de'):.2f}")

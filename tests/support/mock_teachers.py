"""Mock teachers for distillation, and a WordNet archive with three synsets."""

import io
import tarfile
import zlib

import numpy as np

import interlingual_grounding as ig
from interlingual_grounding.distill import senses, teachers, visual_embeddings
from interlingual_grounding.vectors.linalg import create_random_rotation, l2_normalize

SPANISH_TO_ENGLISH = {"agua": "water", "vaso": "glass", "perro": "dog", "casa": "house", "casas": "houses"}
SPANISH_TO_ENGLISH |= {"martillo": "hammer", "nostalgia": "nostalgia"}  # not among the 3,000 most frequent words
SYNSETS = [("00000001", "bread", 13), ("00000002", "dog", 5), ("00000003", "house", 6)]  # offset, word, category


def embed_words(english_table, words, language):
    """Embed words as their English translations. An unknown word gets a random vector that its spelling seeds."""
    english_words = [SPANISH_TO_ENGLISH.get(word, "") if language == "es" else word for word in words]
    embeddings = english_table.embed(english_words, missing="nan", compose=False)
    for row in np.flatnonzero(np.isnan(embeddings[:, 0])):
        embeddings[row] = np.random.default_rng(zlib.crc32(words[row].encode())).normal(size=english_table.vector_size)
    return l2_normalize(embeddings)


def install_mock_teachers(monkeypatch):
    """Replace the sentence encoders and SigLIP 2 by the English preset's tables."""
    english = ig.load("en")
    rotation = create_random_rotation(english.text["en"].vector_size, seed=3)

    def encode_texts(teacher, texts, language):
        return embed_words(english.text["en"], texts, language) @ rotation

    def encode_in_image_space(words, prompt, language):
        return embed_words(english.visual["en"], words, language)

    monkeypatch.setattr(teachers, "encode_texts", encode_texts)
    monkeypatch.setattr(senses, "encode_texts", encode_texts)
    monkeypatch.setattr(visual_embeddings, "encode_in_image_space", encode_in_image_space)


def write_tar(path, texts_by_name):
    with tarfile.open(path, f"w:{path.suffix[1:]}") as archive:
        for name, content in texts_by_name.items():
            data, member = content.encode() if isinstance(content, str) else content, tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_wordnet(directory, synsets=SYNSETS, hypernyms=None, name="wordnet.tar.gz"):
    """Write `synsets` in the format of WNdb-3.0.tar.gz, and return the archive's path. `hypernyms` maps offsets."""
    pointers = {offset: f"001 @ {hypernym} n 0000" for offset, hypernym in (hypernyms or {}).items()}
    files = {"data.noun": "  license\n", "index.sense": "", "data.verb": "", "data.adj": "", "data.adv": ""}
    for offset, word, category in synsets:
        file_name, letter, digit = ("data.adj", "a", 3) if category == 0 else ("data.noun", "n", 1)
        pointer = pointers.get(offset, "000")
        files[file_name] += f"{offset} {category:02} {letter} 01 {word} 0 {pointer} | a kind of {word}\n"
        files["index.sense"] += f"{word}%{digit}:{category:02}:00:: {offset} 1 90\n"
    return write_tar(directory / name, {f"dict/{key}": text for key, text in files.items()})

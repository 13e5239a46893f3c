"""Tiny input files for the presets' build, in the formats of the real ones, and teachers that know their words."""

import gzip
import hashlib
import io
import zipfile
import zlib

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from corpus_vectors import hash_word
from glossaries import DEFINITION_SOURCES

from interlingual_grounding.tokenization import split_words
from interlingual_grounding.vectors.linalg import l2_normalize
from support.mock_teachers import write_tar, write_wordnet

FEATURE_DIM = 768
# English, German and Arabic nouns that the core glossary lacks.
NOUNS = [
    ("horse", "Pferd", "حصان"),
    ("lion", "Löwe", "أسد"),
    ("cow", "Kuh", "بقرة"),
    ("bread", "Brot", "خبز"),
    ("apple", "Apfel", "تفاحة"),
    ("chair", "Stuhl", "كرسي"),
    ("knife", "Messer", "سكين"),
    ("ship", "Schiff", "سفينة"),
    ("tree", "Baum", "شجرة"),
    ("flower", "Blume", "زهرة"),
]
ENGLISH_BY_WORD = {word.lower(): words[0] for words in NOUNS for word in words}
CAMEL_HEADER = "DEFINE,CLASS,LEMMA,FORM,GLOSS,FEAT,COND-T,COND-S\n"
CAMEL_ROWS = """\
LEXICON,[STEM-PV],*ahab-a,*ahab,go;depart,pos:verb vox:a,,intrans
LEXICON,[STEM-IV],*ahab-a,*ohab,go;depart,pos:verb vox:a,,a-# intrans
LEXICON,[STEM-IV],banaY-i,bon,build;erect_(a_wall),pos:verb vox:a,,#-iy a-# trans
LEXICON,[STEM-IV],>akal-u,kul,eat,pos:verb vox:a,,a-# >-# trans
LEXICON,[STEM-ADJ],jamiyl,jamiyl,be_beautiful,pos:adj gen:-,MS||FS,
MORPH,[IVBuff],,iy,,,#-iy else,
MORPH,[IVBuff],,_,,,#-iy w-suff,
"""


def create_word_vector(word, dim):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(dim, np.float32)


def encode_with_mock_teacher(cache_key, texts, encode, label):
    """Replace `encode_cached`: a text is the sum of its words' random vectors, which the `NOUNS` of a line share."""
    dim = FEATURE_DIM if label.startswith("SigLIP") else 96
    sentences = [[ENGLISH_BY_WORD.get(word, word) for word in split_words(text.lower())] or [text] for text in texts]
    return l2_normalize(np.array([sum(create_word_vector(word, dim) for word in words) for words in sentences]))


def write_camel_morph(directory):
    return write_tar(directory / "camel.tar.xz", {"camel/LEX.csv": CAMEL_HEADER + CAMEL_ROWS})


def write_spacy_package(path, rows_by_word, vectors):
    """Write a conda package with the vector files of a spaCy model."""
    np.save(table := io.BytesIO(), vectors)
    keys = msgspec.msgpack.encode({hash_word(word): row for word, row in rows_by_word.items()})
    members = {"model/vocab/vectors": table.getvalue(), "model/vocab/key2row": keys}
    payload = write_tar(path.with_suffix(".zst"), members)
    with zipfile.ZipFile(path, "w") as package:
        package.write(payload, "pkg-model.tar.zst")
    return path


def write_captions(directory):
    pairs = [(first, second) for first in NOUNS for second in NOUNS if first < second]
    lines = [
        f"{index}\t{language}\t{first[column]} {conjunction} {second[column]}"
        for index, (first, second) in enumerate(pairs)
        for column, (language, conjunction) in enumerate([("en", "and"), ("de", "und"), ("ar", "مع")])
    ]
    (directory / "xm3600-captions.tsv").write_text("\n".join(["header", *lines]), encoding="utf-8")
    lines = [f"{index}\tthe {first[0]} is with a {second[0]}" for index, (first, second) in enumerate(pairs)]
    (directory / "coco-captions.tsv.gz").write_bytes(gzip.compress("\n".join(["header", *lines]).encode()))
    (directory / "conceptual-captions.txt.gz").write_bytes(gzip.compress(b"a red apple"))
    bank = l2_normalize(np.random.default_rng(0).normal(1, 1, (900, FEATURE_DIM)))
    pq.write_table(pa.table({"siglip2_base": list(bank)}), directory / "coco-bank.parquet")


def write_miniature_inputs(directory):
    """Write all inputs, and return the settings of presets.toml that describe them."""
    import wordfreq

    offsets = [f"{index:08}" for index in range(1, len(NOUNS) + 1)]
    synsets = [(offset, words[0], 6) for offset, words in zip(offsets, NOUNS, strict=True)]
    synsets += [("04956594", "red", 7), ("00000020", "idea", 9), ("00000021", "big", 0), ("00000022", "old", 0)]
    write_wordnet(directory, synsets, dict(zip(offsets, offsets[::-1], strict=True)), "WNdb-3.0.tar.gz")
    for name, column in {"eng": 0, "deu": 1, "arb": 2, "fra": 0, "spa": 0}.items():
        lines = [f"{offset}-n\t{name}:lemma\t{words[column]}\n" for offset, words in zip(offsets, NOUNS, strict=True)]
        (directory / f"wn-wikt-{name}.tab").write_text("".join(lines), encoding="utf-8")
    entries = "".join(f"{german} <n>\n{english}\nein Ding\n" for english, german, _ in NOUNS)
    for target in DEFINITION_SOURCES:
        (directory / f"freedict-deu-{target}.dict.dz").write_bytes(gzip.compress(entries.encode()))
    for language in ("en", "de"):
        words = [spelling for word in wordfreq.top_n_list(language, 1000) for spelling in (word, word.title())]
        vectors = np.array([create_word_vector(f"corpus {word}", 24) for word in words])
        write_spacy_package(directory / f"{language}.conda", {word: row for row, word in enumerate(words)}, vectors)
    write_captions(directory)
    languages = {
        "en": {"size": 500, "senses": ["wn-wikt-eng.tab"], "corpus": "en.conda"},
        "de": {"size": 500, "senses": ["wn-wikt-deu.tab"], "corpus": "de.conda"},
        "ar": {"size": 500, "senses": ["wn-wikt-arb.tab"], "morphology": write_camel_morph(directory).name},
    }
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in directory.iterdir()}
    return {"languages": languages, "lexicon": checksums}

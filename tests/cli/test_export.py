"""Exports open in their target libraries, and record their metadata."""

import gzip
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from model2vec import StaticModel
from support.environment import SHARED_DIRECTORY
from support.generators import create_random_table, create_small_model
from support.pet_model import TERMS, create_pet_model
from support.worker_processes import run_with_torch

import interlingual_grounding as ig

MODEL = create_pet_model()
EXACT_KEYS = [word.replace(" ", "_") for word in MODEL["de"].words]  # as word2vec files spell the German words
SENTENCES = {
    "en": ["A sea lion, new in New York!", "a lion at sea", "42 DOGS eat a t-shirt", "xqzv cat", "Sea lion"],
    "de": ["Ein Hund: Essen.", "ein hund essen", "STRASSE, Ba\u0308r und Kat\u00adze", "Rot, T-Shirt", "Obwohl Baer"],
    "ar": ["أَسَد البحر في شارع", "اسد، قطه ٤٢", "كـلب"],
}


@pytest.fixture
def run_export(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save_pretrained("model")
    return lambda output, *options, language="de", fails=False: run_cli(
        "export", "model", "--language", language, "--output", output, *options, fails=fails
    )


@pytest.fixture
def export_to_gensim(gensim, run_export):
    """A function that exports with its options, checks the vectors that gensim reads, and returns their keys."""

    def export_keys(*options):
        run_export("v.bin", *options)
        keyed_vectors = gensim.models.KeyedVectors.load_word2vec_format("v.bin", binary=True)
        for key in keyed_vectors.index_to_key:
            np.testing.assert_allclose(keyed_vectors[key], MODEL["de"][key.replace("_", " ")], atol=1e-6)
        return keyed_vectors.index_to_key

    return export_keys


@pytest.mark.parametrize("output", ["v.safetensors", "v.npz"])
@pytest.mark.parametrize(
    ("flags", "space"), [([], "grounded"), (["--text"], "text"), (["--space", "visual"], "visual")]
)
def test_native_formats_round_trip_vectors_and_metadata(run_export, run_cli, output, flags, space):
    run_export(output, *flags)
    actual = ig.read_vectors(output)
    np.testing.assert_allclose(actual.vectors, MODEL.space(space, "de").vectors, atol=1e-6)
    assert (actual.language, actual.origin.release, TERMS in actual.origin.terms) == ("de", "9.9", space != "text")
    assert "release 9.9" in run_cli.err


def test_exact_spellings_are_the_vocabulary(export_to_gensim):
    assert export_to_gensim("--spellings", "exact") == EXACT_KEYS


def test_default_spellings_append_typed_variants(export_to_gensim):
    keys = export_to_gensim()
    assert keys[: len(EXACT_KEYS)] == EXACT_KEYS
    assert {"Ein", "hund", "straße", "strasse", "new_york"} <= set(keys)


def test_lower_spellings_are_unique(export_to_gensim):
    assert export_to_gensim("--spellings", "lower")[:5] == ["hund", "hunde", "ein", "essen", "straße"]


def test_limit_implies_exact_spellings(export_to_gensim):
    assert export_to_gensim("--limit", 3) == EXACT_KEYS[:3]


def test_gz_extension_compresses(run_export, tmp_path):
    run_export("v.TXT.GZ")
    assert b"\nHund " in gzip.decompress((tmp_path / "v.TXT.GZ").read_bytes())


@pytest.mark.parametrize("output", ["v.safetensors.gz", "v.npz.gz", "v.txt.bz2"])
def test_unsupported_compression_is_rejected(run_export, tmp_path, output):
    assert ".gz" in run_export(output, fails=True)
    assert not (tmp_path / output).exists()


def test_extension_of_unsupported_format_is_rejected(run_export):
    assert "Cannot export .xlsx" in run_export("v.xlsx", fails=True)


def test_projector_labels_are_never_blank(tmp_path):
    create_random_table(["a", "\u00a0", "b\u00a0c", "\u3000 ", "d"]).export(tmp_path / "v.tsv")
    assert (tmp_path / "v.words.tsv").read_text(encoding="utf-8") == "a\n_\nb\u00a0c\n__2\nd\n"


def test_read_vectors_rejects_projector_file(tmp_path):
    create_random_table(["a", "b", "c"]).export(tmp_path / "v.tsv")
    with pytest.raises(ig.InputError, match="no words"):
        ig.read_vectors(tmp_path / "v.tsv")


@pytest.mark.parametrize("language", SENTENCES)
def test_model2vec_matches_encode(run_export, language):
    run_export("static", "--format", "model2vec", language=language)
    actual = StaticModel.from_pretrained("static").encode(SENTENCES[language])
    np.testing.assert_allclose(actual, MODEL.encode(SENTENCES[language], language), atol=3e-3)


def test_model2vec_config_records_release_and_license_terms(run_export, tmp_path):
    run_export("static", "--format", "model2vec")
    metadata = json.loads((tmp_path / "static" / "config.json").read_text())["interlingual_grounding"]
    assert (metadata["presets_release"], metadata["terms"]) == ("9.9", [TERMS])


@pytest.mark.slow
def test_sentence_transformers_matches_encode(tmp_path):
    MODEL.export_model2vec(tmp_path, "de")
    script = """if True:
        import sys, sentence_transformers
        print(sentence_transformers.SentenceTransformer(sys.argv[1], device="cpu").encode(sys.argv[2:]).tolist())
    """
    actual = json.loads(run_with_torch(script, tmp_path, *SENTENCES["de"]))
    np.testing.assert_allclose(actual, MODEL.encode(SENTENCES["de"], "de"), atol=3e-3)


@pytest.mark.slow
@pytest.mark.real_data
def test_model2vec_approximates_a_preset_on_real_captions(tmp_path):
    table = pq.read_table(sorted((SHARED_DIRECTORY / "flickr8k").rglob("test*.parquet")), columns=["de"])
    captions, model = [caption for row in table["de"].to_pylist() for caption in row], ig.load("de")
    model.export_model2vec(tmp_path, "de")
    cosines = np.sum(StaticModel.from_pretrained(tmp_path).encode(captions) * model.encode(captions, "de"), axis=1)
    assert cosines.mean() > 0.95


def test_model2vec_replaces_a_previous_export(run_export):
    for _ in range(2):
        run_export("static", "--format", "model2vec", "--limit", 5)


@pytest.mark.parametrize("output", ["model", "bert"])
def test_model2vec_rejects_directory_of_another_model(run_export, tmp_path, output):
    (tmp_path / "bert").mkdir()
    (tmp_path / "bert" / "model.safetensors").write_text("user data")
    assert "Choose another" in run_export(output, "--format", "model2vec", fails=True)


def test_model2vec_requires_the_mean_encoder(tmp_path):
    with pytest.raises(ig.InputError, match="mean caption encoder"):
        create_small_model().export_model2vec(tmp_path / "static", "en")

"""Studies, and the scores at the end of a run."""

import re
import zipfile
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support.environment import PROJECT_DIRECTORY
from support.training_runs import get_recalls

import interlingual_grounding as ig
from interlingual_grounding.evaluation import Row, study_tables, suite, word_sets
from interlingual_grounding.trainer import run_directory

import keras  # isort: skip


@pytest.fixture(autouse=True)
def tiny_benchmark(tables, monkeypatch):
    pairs = [(first, second, float(index % 7)) for index, (first, second) in enumerate(pairwise(tables["en"].words))]
    monkeypatch.setattr(suite, "list_benchmarks", lambda: [replace(word_sets.list_benchmarks()[0], name="tiny")])
    monkeypatch.setattr(word_sets.Benchmark, "read_items", lambda *_: pairs)


@pytest.fixture
def run_study(tables, tmp_path):
    """Run a study on the English demo, with further `lines` of TOML. It writes the text vectors to en.txt."""
    tables["en"].export(tmp_path / "en.txt")

    def run(*lines, **arguments):
        header = ['combinations = ["en"]', 'tasks = ["similarity"]', 'train = { dataset = "demo", epochs = 1 }']
        (tmp_path / "study.toml").write_text("\n".join([*header, *lines]))
        return ig.study(tmp_path / "study.toml", tmp_path / "study", **arguments)

    return run


def load_run(directory, arm):
    return ig.load(directory / "study" / "runs" / arm / "en" / "seed-0")


def test_interval_over_seeds_covers_their_range():
    row = Row("run", "grounded", "similarity", "en", "mean", "spearman")
    seed_rows = [row.with_statistics(np.full(1001, score), None) for score in (0.5, 0.6, 0.7)]
    merged = study_tables.average_over_seeds(seed_rows, "x")
    assert merged.score == pytest.approx(60)
    assert 50 <= merged.low < 55 < 65 < merged.high <= 70


@pytest.mark.slow
def test_paper_study_runs_from_hub_to_hub(mock_hub, run_cli, tables, tmp_path):
    for language, table in tables.items():
        table.export(tmp_path / language, "glove" if language == "en" else "word2vec")
    with zipfile.ZipFile(tmp_path / "en.zip", "w") as archive:
        archive.write(tmp_path / "en", "glove.840B.300d.txt")
    mock_hub.add_repository("stanfordnlp/glove", {"glove.840B.300d.zip": (tmp_path / "en.zip").read_bytes()})
    for language in ("de", "ar"):
        name = f"{language}wiki_20180420_300d"
        mock_hub.add_repository(f"Word2vec/wikipedia2vec_{name}", {f"{name}.txt": (tmp_path / language).read_bytes()})
    # The mock Hub has a tiny DINOv2 instead of Inception, and one epoch shows that the runs work.
    config = (PROJECT_DIRECTORY / "training" / "paper_study.toml").read_text()
    config = config.replace('"inception_v3"', '"dinov2_small"\nepochs = 1').replace("control = true", "control = false")
    (tmp_path / "study.toml").write_text(config)

    command = ["study", tmp_path / "study.toml", "--output", tmp_path / "study"]
    stdout = run_cli(*command)
    assert all(part in stdout for part in ("| text, whitened", "| paper en-de-ar", "| arabic-subset en", "en alone"))
    images = {
        run: ig.load(tmp_path / "study" / "runs" / run / "seed-0").info["dataset"]["images"]
        for run in ("paper/en", "paper/en-ar", "arabic-subset/en")
    }
    assert images["paper/en"] > images["paper/en-ar"] == images["arabic-subset/en"]
    assert run_cli(*command) == stdout
    assert "Epoch" not in run_cli.err

    run_cli("push", tmp_path / "study" / "models", "--namespace", "lab")
    for name in ig.PRESETS:
        local, fetched = ig.load(tmp_path / "study" / "models" / name), ig.load(name, namespace="lab")
        assert (fetched.languages, fetched.alignment.shape) == (tuple(name.split("-")), (12, 1024))
        np.testing.assert_array_equal(fetched.alignment, local.alignment)


@pytest.mark.slow
def test_control_trains_on_shuffled_images(run_study, tmp_path):
    run_study(vectors={"en": tmp_path / "en.txt"}, epochs=6, learning_rate=0.02)
    assert get_recalls(load_run(tmp_path, "grounded"))[0] > 70
    assert get_recalls(load_run(tmp_path, "grounded-shuffled"))[0] < 30


def test_study_writes_markdown_and_latex_tables(run_study, tmp_path):
    path = run_study("shuffled_control = false", vectors={"en": tmp_path / "en.txt"})
    assert "| grounded" in path.read_text(encoding="utf-8")
    assert "tabular" in path.with_suffix(".tex").read_text(encoding="utf-8")


def test_study_rejects_changed_method(run_study, tmp_path, monkeypatch):
    run_study("shuffled_control = false", vectors={"en": tmp_path / "en.txt"})
    monkeypatch.setattr(run_directory, "METHOD_VERSION", run_directory.METHOD_VERSION + 1)
    with pytest.raises(ig.InputError, match="method of training differs"):
        run_study("shuffled_control = false", vectors={"en": tmp_path / "en.txt"})


def test_study_rejects_changed_base(run_study, trained_directory, tmp_path):
    base = ig.load(trained_directory)
    base.save_pretrained(tmp_path / "base")
    run_study("shuffled_control = false", base=tmp_path / "base")
    replace(base, alignment=2 * base.alignment).save_pretrained(tmp_path / "base")
    with pytest.raises(ig.InputError, match="the base model differs"):
        run_study("shuffled_control = false", base=tmp_path / "base")


@pytest.mark.slow
def test_study_takes_keras_objects_and_resumes(run_study, tmp_path, capsys):
    def run(unit_count, **arguments):
        encoders = {"en": keras.layers.GRU(unit_count), "de": "lstm"}
        arms = {"custom": {"encoder": encoders, "alignment": keras.layers.Dense(6)}}
        options = {"vectors": {"en": tmp_path / "en.txt"}, "loss": keras.losses.CosineSimilarity()}
        run_study("shuffled_control = false", "[arms.plain]", arms=arms, **options, **arguments)

    run(4, verbose=0)
    assert capsys.readouterr().err == ""
    plain, custom = (load_run(tmp_path, arm).config for arm in ("plain", "custom"))
    assert (plain.encoder, custom.encoder, custom.alignment_layer["class_name"]) == ("mean", "own", "Dense")
    assert plain.loss["class_name"] == custom.loss["class_name"] == "CosineSimilarity"
    run(4)
    assert "captions" not in capsys.readouterr().err
    with pytest.raises(ig.InputError, match="the encoder's layer differs"):
        run(5)


def test_train_reports_gain_over_user_vectors(run_cli, tables, tmp_path):
    tables["en"].export(text := tmp_path / "en.txt")
    stdout = run_cli("train", "--dataset", "demo", "--vectors", f"en={text}", "--epochs", 1, "--output", tmp_path / "m")
    before, after = (
        ig.evaluate(source, tasks=["similarity"]).score("similarity", "en", "mean").score
        for source in (text, tmp_path / "m")
    )
    assert re.search(rf"from the text vectors +{before:.1f} +{after:.1f} ", stdout)

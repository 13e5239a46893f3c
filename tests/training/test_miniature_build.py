"""The presets' whole build, on tiny inputs with mock teachers."""

from dataclasses import replace

import pytest
from build_presets import PRESET_SETTINGS, build_presets
from stages import StageCache
from support.miniature_inputs import NOUNS, encode_with_mock_teacher, write_miniature_inputs

import interlingual_grounding as ig
from interlingual_grounding.distill import config, teachers

CONFIG = config.DistillConfig(
    english_text=config.EnglishTextConfig(teacher_dim=96, semantic_dim=64),
    corpus=config.CorpusConfig(output_dim=80),
    visual=config.VisualConfig(dim=6),
)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Return a function that runs the build in one work directory, and that directory."""
    input_directory, work_directory = tmp_path_factory.mktemp("inputs"), tmp_path_factory.mktemp("work")
    settings = PRESET_SETTINGS | write_miniature_inputs(input_directory)
    settings["train"] = settings["train"] | {"epochs": 1, "batch_size": 32}

    def run_build(name, build_config):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(teachers, "encode_cached", encode_with_mock_teacher)
            return build_presets([name], input_directory, work_directory, settings, build_config)[name]

    return run_build, work_directory


@pytest.mark.slow
def test_miniature_build_gives_a_working_model_and_caches_its_stages(build, tmp_path):
    run_build, work_directory = build
    run_build("en-de-ar", CONFIG).save_pretrained(tmp_path)
    model, (english, german, arabic) = ig.load(tmp_path), zip(*NOUNS, strict=True)

    def translate_words(words, source, target):
        return tuple(ranking[0][0] for ranking in model.translate_batch(words, source, target))

    assert translate_words(german, "de", "en") == translate_words(arabic, "ar", "en") == english
    assert translate_words(["نعم", "اليوم"], "ar", "de") == ("ja", "heute")
    assert model["ar"].lemma("يذهب") != model["ar"].lemma("ذهب")  # "he goes" and "gold"
    assert set(model.info["history"][0]["languages"]) == {"en", "de", "ar"}
    assert "CC BY-SA 4.0" in (tmp_path / "LICENSE").read_text(encoding="utf-8")

    old_stages = set((work_directory / "stages").iterdir())
    run_build("de", replace(CONFIG, visual=replace(CONFIG.visual, sense_weight=1)))
    repeated = {path.name.partition(".")[0] for path in set((work_directory / "stages").iterdir()) - old_stages}
    assert repeated == {"en-visual", "de-visual", "ar-visual", "dataset"}


def test_build_rejects_changed_input(tmp_path):
    (tmp_path / "words.tab").write_text("changed")
    with pytest.raises(SystemExit, match=r"words\.tab has the wrong SHA-256"):
        build_presets(["en"], tmp_path, tmp_path, {"lexicon": {"words.tab": "0" * 64}}, CONFIG)


def test_stage_is_repeated_only_for_other_settings_or_inputs(tmp_path):
    results = iter(range(10))
    calls = [("code", "a"), ("code", "a"), ("code", "b"), ("new code", "b")]
    actual = [StageCache(tmp_path, inputs).run_stage("stage", settings, results.__next__) for inputs, settings in calls]
    assert actual == [0, 0, 1, 2]
    assert len(list(tmp_path.iterdir())) == 1

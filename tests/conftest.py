"""Fixtures. All tests use a mock Hub on loopback and temporary caches, and send no request to any other host."""

import os
import tempfile

import pytest
from hypothesis import settings
from support.environment import PROJECT_DIRECTORY, SHARED_DIRECTORY
from support.mock_hub import TOKEN, MockHub

HUB = MockHub()
_temporary_directory = tempfile.TemporaryDirectory()

# The libraries read these when they are imported.
os.environ |= {
    "HF_ENDPOINT": HUB.url,
    "HF_HOME": f"{_temporary_directory.name}/hub",
    "HF_TOKEN": TOKEN,
    "HF_HUB_DISABLE_XET": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "INTERLINGUAL_GROUNDING_CACHE": f"{_temporary_directory.name}/cache",
    "INTERLINGUAL_GROUNDING_BENCHMARKS": f"{_temporary_directory.name}/no-benchmarks",
    "OMP_NUM_THREADS": "1",  # one core per worker
    "TF_NUM_INTRAOP_THREADS": "1",
    "PYTHONPATH": os.pathsep.join([str(PROJECT_DIRECTORY / "tests" / "support" / "site"), str(PROJECT_DIRECTORY)]),
}
for _name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_HUB_ETAG_TIMEOUT", "TF_CPP_MIN_LOG_LEVEL"):
    os.environ.pop(_name, None)
exec((PROJECT_DIRECTORY / "tests" / "support" / "site" / "sitecustomize.py").read_text())

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not SHARED_DIRECTORY.is_dir():
        pytest.skip("the real data is not beside the checkout")


@pytest.fixture(scope="session")
def mock_hub():
    from support import generators, mock_siglip

    HUB.add_repository(mock_siglip.REPOSITORY, mock_siglip.create_siglip_files())
    HUB.add_repository("facebook/dinov2-small", generators.create_dinov2_files())
    HUB.add_repository("romrawinjp/multilingual-coco", generators.create_coco_files(), "dataset")
    HUB.add_repository("floschne/xm3600", generators.create_xm3600_files(), "dataset")
    return HUB


@pytest.fixture(scope="session")
def gensim():
    """PyPI has no build of gensim for this Python. `.ci/run` installs conda-forge's."""
    return pytest.importorskip("gensim")


@pytest.fixture
def no_retry_delays(monkeypatch, mock_hub):
    """Retry twice without delay, and remove the unused faults afterwards."""
    monkeypatch.setattr("interlingual_grounding.hub.RETRY_DELAYS", (0, 0))
    yield
    mock_hub.faults.clear()


@pytest.fixture
def encoded_images(monkeypatch, tmp_path, mock_hub):
    """Use an empty cache and an encoder that returns the mean colour. Return the list of the images it encodes."""
    import numpy as np

    images = []

    def encode_pixels(_, pixels):
        images.extend(pixels)
        return np.array(pixels).mean((1, 2)).astype(np.float16)

    monkeypatch.setenv("INTERLINGUAL_GROUNDING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("interlingual_grounding.images.encoders.ImageEncoder.__call__", encode_pixels)
    mock_hub.requests.clear()
    return images


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command in this process and returns its stdout, or with `fails` its error."""
    from interlingual_grounding.cli import main

    def run_command(*arguments, fails=False):
        status = main([str(argument) for argument in arguments])
        run_command.out, run_command.err = capsys.readouterr()
        assert status == int(fails), run_command.err
        return run_command.err.splitlines()[-1] if fails else run_command.out

    return run_command


@pytest.fixture
def real_benchmarks(monkeypatch):
    monkeypatch.setenv("INTERLINGUAL_GROUNDING_BENCHMARKS", str(SHARED_DIRECTORY / "benchmarks" / "raw"))


@pytest.fixture(scope="session")
def tables():
    from support import generators

    return {language: generators.create_caption_table(language) for language in generators.LANGUAGES}


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory, tables):
    """Return the directory of a model that was trained on the demo dataset."""
    import interlingual_grounding as ig

    directory = tmp_path_factory.mktemp("trained") / "demo"
    ig.train("demo", output=directory, vectors=tables, epochs=6, learning_rate=0.02)
    return directory

"""An output overwrites no input and no model, and respects symbolic links, pipes and file modes."""

import os
import stat
import threading
import zipfile
from pathlib import Path

import pytest
from support.environment import run_python
from support.generators import create_small_model

import interlingual_grounding as ig
from interlingual_grounding.files import write_output

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links, pipes and file modes")
SIMILARITY = "similarity pairs.csv --language en --model m --output"
EXPORT = "export m --language en --output"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_small_model().save_pretrained("m")
    (tmp_path / "pairs.csv").write_text("word1,word2\ndog,bear\n")
    with zipfile.ZipFile("g.zip", "w") as archive:
        archive.writestr("v.txt", "a 1 2\n")
    os.symlink("m", "other_name")
    os.symlink("pairs.csv", "link.csv")
    return tmp_path


@pytest.fixture(params=[SIMILARITY, EXPORT])
def command_and_output(request, run_cli, working_directory):
    """A command without its output path, and the bytes that it writes to a regular file."""
    run_cli(*request.param.split(), "m/beside.csv")
    return request.param.split(), Path("m/beside.csv").read_bytes()


@pytest.fixture
def home_directory(working_directory, trained_directory, monkeypatch):
    """A home directory with a model that was saved as `~/saved`."""
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(working_directory))
    ig.load(trained_directory).save_pretrained("~/saved")
    return working_directory


@requires_posix
@pytest.mark.parametrize(
    "command",
    [
        "export g.zip --output g.zip",
        "export g.zip::v.txt --output g.zip",
        f"{SIMILARITY} m/config.json",
        f"{SIMILARITY} link.csv",
        f"{EXPORT} other_name/../m/README.md",
        f"{EXPORT} other_name/DATA",
        "export g.zip --output m/config.json",
        "plot scores en=g.zip --output g.zip",
        "distill --language en --words pairs.csv --output ./pairs.csv",
    ],
)
def test_output_overwrites_no_input_or_model(run_cli, working_directory, command):
    expected = {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()}
    command = command.replace("DATA", next(working_directory.glob("m/text-de-*")).name)
    assert "Choose another output" in run_cli(*command.split(), fails=True)
    assert {path: path.read_bytes() for path in expected} == expected


def test_error_names_input_that_output_would_replace(run_cli, working_directory):
    assert "is the input g.zip" in run_cli("export", "g.zip", "--output", "./g.zip", fails=True)


@requires_posix
def test_output_follows_symbolic_link_and_keeps_mode(run_cli, command_and_output):
    command, expected = command_and_output
    (target := Path("private.csv")).touch(0o600)
    os.symlink(target, "soft.csv")
    run_cli(*command, "soft.csv")
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (expected, 0o600)
    assert Path("soft.csv").is_symlink()


@requires_posix
def test_output_is_written_into_pipe(run_cli, command_and_output):
    command, expected = command_and_output
    os.mkfifo(pipe := Path("pipe.csv").absolute())
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    run_cli(*command, pipe)
    reader.join(10)
    assert (received, pipe.is_fifo()) == ([expected], True)


@requires_posix
def test_output_can_be_dev_stdout(working_directory):
    process = run_python("-m", "interlingual_grounding", *SIMILARITY.split(), "/dev/stdout")
    assert process.stdout.startswith("word1,word2,")


def test_failed_write_keeps_old_content(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(ZeroDivisionError), write_output(tmp_path / "out") as temporary_path:
        temporary_path.write_text("half")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_tilde_is_expanded_when_writing_and_reading(home_directory):
    (home_directory / "ratings.csv").write_text("dog,bear,1\ndog,man,2\n")
    assert ig.evaluate("~/saved", pairs="~/ratings.csv").rows[0].items == 2
    assert not (home_directory / "~").exists()


def test_tilde_is_expanded_when_comparing_output_with_base(home_directory):
    with pytest.raises(ig.InputError, match=r"--from|`base`"):
        ig.train("demo", base="saved", output="~/saved")
    assert not (home_directory / "~").exists()

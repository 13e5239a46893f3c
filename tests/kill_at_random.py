"""Kill every long job at random times, and check that nothing is lost. Slow, so pytest does not collect it.

python tests/kill_at_random.py [KILL_COUNT]

A round starts a command, kills it, checks that its output loads, and repeats the same command. Once the command
finishes, its result must equal that of an uninterrupted run, and the next round starts with a new output path. The
times are drawn from the part of the run that follows the imports.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import conftest
import numpy as np
import pyarrow.parquet as pq
from support import generators, mock_siglip

import interlingual_grounding as ig

# Every script prints an empty line once its imports have finished.
CLI_SCRIPT = "from interlingual_grounding.cli import main; import sys; print(flush=True); sys.exit(main())"
TRAINING_SCRIPT = "import interlingual_grounding.modeling, datasets; " + CLI_SCRIPT
SAVE_SCRIPT = """import sys, numpy as np, interlingual_grounding as ig
words = list(map(str, range(20_000)))
print(flush=True)
for version in range(1, 9):
    table = ig.WordVectors(words, np.full((len(words), 200), version))
    ig.GroundedVectors({"en": table}, version * np.eye(200)).save_pretrained(sys.argv[-1])
"""


def read_model_result(directory):
    if not (directory / "config.json").exists():
        return None
    model = ig.load(directory)
    if not model.encoders:  # a save must not mix one version's table with another's alignment
        assert (model.text["en"].vectors == model.alignment[0, 0]).all()
    return model.alignment.tobytes(), model.info.get("history")


def read_study_result(directory):
    models = [read_model_result(path.parent) for path in sorted(directory.rglob("config.json"))]
    return models, [path.read_text() for path in directory.glob("tables.md")]


def create_jobs(directory):
    """Write the inputs to `directory`. Return every job's script, its arguments, and the reader of its result."""
    conftest.HUB.add_repository(mock_siglip.REPOSITORY, mock_siglip.create_siglip_files())
    generators.write_image_directory(directory / "images", 400)
    generators.write_tiny_teacher(directory / "teacher")
    generators.create_caption_table("en").export(directory / "en.txt")
    (directory / "study.toml").write_text(
        'combinations = ["en"]\n[train]\ndataset = "demo"\nepochs = 6\nvectors = { en = "en.txt" }\n'
    )
    return {
        "save": (SAVE_SCRIPT, "", read_model_result),
        "train": (
            TRAINING_SCRIPT,
            "train --dataset demo --vectors en=en.txt --recipe paper --epochs 12 --output",
            read_model_result,
        ),
        "prepare": (
            "import interlingual_grounding.modeling; " + CLI_SCRIPT,
            "prepare --dataset images --output",
            lambda output: [pq.read_table(path).to_pylist() for path in output.glob("data/[!.]*")],
        ),
        "distill": (
            "import sentence_transformers; " + CLI_SCRIPT,
            "distill --language en --size 40000 --teachers teacher --width 8 --output",
            lambda output: output.exists() and np.round(ig.read_vectors(output).vectors, 5).tobytes(),
        ),
        "study": (TRAINING_SCRIPT, "study study.toml --output", read_study_result),
    }


def run_job(script, arguments, output, timeout=None):
    """Return the seconds that the job took after its imports, or None if it was killed after `timeout` seconds."""
    environment = os.environ | {"INTERLINGUAL_GROUNDING_CACHE": f"{output}-cache"}
    command = [sys.executable, "-c", script, *arguments.split(), output]
    with tempfile.TemporaryFile() as log_file:
        process = subprocess.Popen(command, cwd=output.parent, env=environment, stdout=subprocess.PIPE, stderr=log_file)
        process.stdout.readline()
        start_time = time.monotonic()
        try:
            process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            return None
        log_file.seek(0)
        assert process.returncode == 0, log_file.read().decode()
    return time.monotonic() - start_time


def main(kills_per_job):
    random.seed(0)
    with tempfile.TemporaryDirectory() as directory:
        for name, (script, arguments, read_result) in create_jobs(Path(directory)).items():
            seconds = run_job(script, arguments, Path(directory) / name)
            expected = read_result(Path(directory) / name)
            kill_count, finished_count, was_killed = 0, 0, False
            while kill_count < kills_per_job or was_killed:
                output = Path(directory) / f"{name}-{finished_count}"
                timeout = random.uniform(0, 0.8 * seconds) if kill_count < kills_per_job else None
                was_killed = run_job(script, arguments, output, timeout) is None
                actual = read_result(output)
                assert was_killed or actual == expected, f"{name} finished with a different result"
                kill_count, finished_count = kill_count + was_killed, finished_count + (not was_killed)
            print(f"{name}: {kill_count} kills, {finished_count} finished runs, all with equal results", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)

"""Training on several devices and processes, on JAX."""

import shutil
import socket
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import synthetic_world, worker_processes
from support.environment import JAX_VARIABLES
from support.generators import write_image_directory

import interlingual_grounding as ig
from interlingual_grounding.data.caption_files import ReadOptions
from interlingual_grounding.data.loading import Shard
from interlingual_grounding.data.row_groups import slice_row_groups
from interlingual_grounding.data.sources import open_source

CACHE_VARIABLE = "INTERLINGUAL_GROUNDING_CACHE"


@pytest.fixture(scope="module")
def four_devices():
    with worker_processes.start_worker(**JAX_VARIABLES, JAX_NUM_CPU_DEVICES="4") as process:
        yield process


@pytest.fixture(scope="module")
def two_processes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    cluster = JAX_VARIABLES | {"KERAS_DISTRIBUTION_JOB_ADDRESSES": address, "KERAS_DISTRIBUTION_NUM_PROCESSES": "2"}
    processes = [worker_processes.start_worker(**cluster, KERAS_DISTRIBUTION_PROCESS_ID=index) for index in "01"]
    yield processes
    with ThreadPoolExecutor(2) as pool:  # a process waits for the other when it exits
        list(pool.map(ProcessPoolExecutor.shutdown, processes))


@pytest.fixture
def vector_options(tmp_path, tables):
    for language in ("en", "de"):
        tables[language].export(tmp_path / language)
    return ["--vectors", "en=en", "de=de"]


@pytest.fixture
def train_in_one_process(tmp_path, four_devices):
    """Train on one device, or with `--distribute` on four. Return the standard error."""

    def train(*options, cache="cache"):
        variables = {CACHE_VARIABLE: cache}
        job = four_devices.submit(worker_processes.run_command, ["train", *options], tmp_path, **variables)
        status, stderr = job.result()
        four_devices.submit(worker_processes.end_distribution).result()
        assert status == 0, stderr
        return stderr

    return train


@pytest.fixture
def train_in_two_processes(tmp_path, two_processes):
    """Train with the outputs `processes` and `second`. Return the standard error of both processes."""

    def train(*options, fails=False):
        jobs = []
        for index, output in enumerate(["processes", "second"]):
            arguments = ["train", *options, "--distribute", "--output", output]
            variables = {CACHE_VARIABLE: f"cache-{index}"}
            jobs.append(two_processes[index].submit(worker_processes.run_command, arguments, tmp_path, **variables))
        statuses, stderr = zip(*(job.result() for job in jobs), strict=True)
        assert statuses == (int(fails),) * 2, stderr
        return stderr

    return train


def compute_distance(first, second):
    return np.abs(ig.load(first).alignment - ig.load(second).alignment).max()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["paper", "contrastive"])
def test_distributed_runs_match_one_device(
    tmp_path, vector_options, train_in_one_process, train_in_two_processes, recipe
):
    batch_size = 152  # 10 steps per epoch
    options = [*vector_options, "--dataset", "demo", "--recipe", recipe, "--epochs", 2, "--batch-size", batch_size]
    train_in_one_process(*options, "--output", "one")
    train_in_one_process(*options, "--distribute", "--output", "devices")
    train_in_two_processes(*options)
    assert not (tmp_path / "second").exists()
    for name in ("devices", "processes"):
        assert compute_distance(tmp_path / name, tmp_path / "one") < 1e-4


@pytest.mark.slow
def test_distributed_run_trains_visual_embeddings_like_one_device(tmp_path, train_in_one_process):
    dataset, base = synthetic_world.write_dataset(tmp_path / "base.parquet"), tmp_path / "base"
    before = ig.train(dataset, output=base, batch_size=64, initial_embeddings=synthetic_world.create_untrained_model())
    dataset = synthetic_world.write_dataset(tmp_path / "images.parquet", 240, seed=1, dog="server")
    one = ig.train(dataset, base=base, output=tmp_path / "one", epochs=3)
    train_in_one_process("--from", base, "--dataset", dataset, "--epochs", 3, "--distribute", "--output", "four")
    four = ig.load(tmp_path / "four")
    assert four.visual["en"]["server"] @ before.visual["en"]["server"] < 0.99
    np.testing.assert_allclose(four["en"].vectors, one["en"].vectors, atol=2e-3)


@pytest.mark.slow
def test_process_encodes_only_its_shard(
    tmp_path, vector_options, train_in_one_process, train_in_two_processes, mock_hub
):
    dataset = write_image_directory(tmp_path / "images", 24)
    options = [*vector_options, "--dataset", dataset, "--epochs", 3, "--batch-size", 8]
    assert "encoded 24 images" in train_in_one_process(*options, "--output", "one")
    assert all("encoded 12 images" in stderr for stderr in train_in_two_processes(*options))
    assert compute_distance(tmp_path / "processes", tmp_path / "one") < 1e-4


@pytest.mark.slow
def test_processes_shard_hub_dataset_and_reuse_cached_features(
    tmp_path, vector_options, train_in_one_process, train_in_two_processes, mock_hub
):
    options = [*vector_options, "--epochs", 2, "--batch-size", 8]
    assert all("encoded 12 images" in stderr for stderr in train_in_two_processes(*options))  # of 24 in `train`
    train_in_one_process(*options, "--output", "one", cache="cache-0")
    assert compute_distance(tmp_path / "processes", tmp_path / "one") < 1e-4
    shutil.rmtree(tmp_path / "processes")
    shutil.copytree(tmp_path / "cache-0" / "datasets", tmp_path / "cache-1" / "datasets", dirs_exist_ok=True)
    assert not any("Preparing" in stderr for stderr in train_in_two_processes(*options))
    assert compute_distance(tmp_path / "processes", tmp_path / "one") < 1e-4


@pytest.mark.slow
def test_all_processes_report_error_in_one_shard(tmp_path, vector_options, train_in_two_processes):
    (tmp_path / "data").mkdir()
    table = pa.table({"en": ["a"] * 9, "de": ["b"] * 9, "f": [[float(i)] for i in range(9)]})
    for index in range(2):
        pq.write_table(table, path := tmp_path / "data" / f"train-{index}.parquet")
    path.write_bytes(b"PAR1" + b"\xff" * 60 + path.read_bytes()[64:])  # the footer stays intact
    stderr_by_process = train_in_two_processes(*vector_options, "--dataset", "data", fails=True)
    assert all("Reading the dataset" in stderr for stderr in stderr_by_process)


@pytest.mark.parametrize("layout", ["row groups", "one row group", "arrow", "caption files"])
def test_shards_are_equal_and_cover_split_in_order(tmp_path, layout):
    captions = [f"caption {i}" for i in range(12)]
    if "row group" in layout:
        size = 2 if layout == "row groups" else 12
        pq.write_table(pa.table({"en": captions}), tmp_path / "train.parquet", row_group_size=size)
    elif layout == "arrow":
        datasets.Dataset.from_dict({"en": captions}).save_to_disk(tmp_path)
    else:
        for name, part in (("a", captions[:5]), ("b", captions[5:])):
            (tmp_path / f"{name}.csv").write_text("en,file_name\n" + "".join(f"{text},x\n" for text in part))
    row_groups = open_source(str(tmp_path), None, None, ["en"], ReadOptions(["en"])).splits["train"]()
    for count in (1, 3, 13):
        selections = [slice_row_groups(row_groups, Shard(i, count).get_row_range(12)) for i in range(count)]
        shards = [
            [text for row_group in selection for text in row_group.read(["en"])["en"].to_pylist()]
            for selection in selections
        ]
        assert [text for shard in shards for text in shard] == captions
        assert count > 12 or {len(shard) for shard in shards} == {12 // count}

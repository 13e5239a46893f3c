"""Time the explorer over HTTP, and the `label` command, for the table in docs/explorer.md.

python benchmarks/explorer_speed.py IMAGE_DIRECTORY

IMAGE_DIRECTORY has at least 200 JPEG files. They are copied until there are 10,000, and so each is encoded only once.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
from timing import time_job

import interlingual_grounding as ig

PHOTO_COUNT, PAIR_COUNT, LABELLED_COUNT = 10_000, 10_000, 200
COMMAND = [sys.executable, "-m", "interlingual_grounding"]


def fetch_page(url: str, form: dict[str, str] | None = None) -> bytes:
    with urlopen(url, form and urlencode(form).encode()) as response:
        return bytes(response.read())


def print_duration(name: str, url: str, form: dict[str, str] | None = None) -> str:
    seconds, content = time_job(partial(fetch_page, url, form))
    print(f"{name}: {1000 * seconds:,.0f} ms", flush=True)
    return content.decode(errors="replace")


def measure_words(url: str, model: ig.GroundedVectors) -> None:
    for language in model:
        words = model[language].words[500:20_000:300]
        addresses = [f"{url}?{urlencode({'word': word, 'language': language})}" for word in words]
        durations = [1000 * time_job(partial(fetch_page, address))[0] for address in addresses]
        median, slow = np.percentile(durations[10:], [50, 95])
        print(f"A word, {language}: first {durations[0]:,.0f} ms, then median {median:.0f} ms, 95% {slow:.0f} ms")


def measure_list(url: str, model: ig.GroundedVectors) -> None:
    pairs = np.random.default_rng(0).choice(model["de"].words[:50_000], (PAIR_COUNT, 2))
    form = {"words": "\n".join(map("\t".join, pairs)), "task": "similarity", "language": "de"}
    page = print_duration(f"Scoring {PAIR_COUNT:,} pairs", f"{url}lists", form)
    result_url = url + re.findall(r"(lists/[\w-]+)/results", page)[0]
    print_duration("Their last page", f"{result_url}?page=100")
    for suffix in ("csv", "xlsx"):
        print_duration(f"Their download as {suffix}", f"{result_url}/results.{suffix}")


def measure_photos(url: str) -> None:
    for name in ("The gallery's first page", "Again"):
        key = re.findall(r"similar=(\w+)", print_duration(name, f"{url}photos?language=de"))[0]
    print_duration(f"Searching {PHOTO_COUNT:,} photos by words", f"{url}photos?language=de&query=Hund+im+Schnee")
    print_duration("By a photo", f"{url}photos?language=de&similar={key}")
    print_duration("A thumbnail", f"{url}photos/{key}.jpg")


def measure_label_command(paths: list[Path], directory: Path) -> None:
    directory.mkdir()
    files = [shutil.copy(path, directory) for path in paths[:LABELLED_COUNT]]
    for name, images in (("a directory", [directory]), ("files", files)):
        command = [*COMMAND, "label", *images, "--labels", "dog", "cat", "--language", "en"]
        seconds, _ = time_job(partial(subprocess.run, command, check=True, capture_output=True), 5)
        print(f"`label` on {LABELLED_COUNT} cached photos, as {name}: {seconds:.2f} s")


def main(image_directory: str) -> None:
    model, paths = ig.load(), sorted(Path(image_directory).glob("*.jpg"))
    with tempfile.TemporaryDirectory() as directory:
        (photos := Path(directory, "photos")).mkdir()
        for index, path in zip(range(PHOTO_COUNT), cycle(paths)):
            shutil.copy(path, photos / f"{index}.jpg")
        model.index_images(photos)
        start_time = time.perf_counter()
        command = [*COMMAND, "serve", "--port", "0", "--image-directory", photos]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                fetch_page(url := re.findall(r"http://\S+", server.stdout.readline())[0])
                print(f"From the command to the page: {time.perf_counter() - start_time:.1f} s")
                measure_words(url, model)
                measure_list(url, model)
                measure_photos(url)
            finally:
                server.terminate()
        measure_label_command(paths, Path(directory, "labelled"))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A running explorer on the presets, with generated photos, and a page in Chromium."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.generators import write_image_directory

CHROMIUM_ARGUMENTS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def start_server(*arguments):
    """Run the `serve` command on a free port, and yield its address."""
    command = [sys.executable, "-m", "interlingual_grounding", "serve", "--port", "0", *map(os.fspath, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


@pytest.fixture(scope="session")
def server_factory(mock_hub):
    return start_server


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    directory = write_image_directory(tmp_path_factory.mktemp("explorer") / "photos", 50)
    (directory / "0.jpg").rename(directory / "<img src=x onerror=alert(1)>.jpg")
    return directory


@pytest.fixture(scope="session")
def url(server_factory, image_directory):
    with server_factory("--image-directory", image_directory) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH; .ci/run installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(browser):
    """Yield a page, and check afterwards that it raised no error and contacted no other host."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
    yield page
    page.close()
    assert not problems

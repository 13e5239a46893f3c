"""The explorer's views in Chromium, compared with the commands."""

import pytest

MARKUP = "<script>alert(1)</script>"


def read_ranking(page, section):
    return [" ".join(text.split()) for text in page.locator(f"#{section} li").all_inner_texts()]


def split_lines(stdout):
    return stdout.replace("\t", " ").splitlines()


def test_word_view_matches_commands(page, url, run_cli):
    page.goto(url)
    page.locator("#word:focus").wait_for()
    page.keyboard.type("Münze")
    page.keyboard.press("Tab")
    page.keyboard.type("D")
    page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for space in ("text", "grounded", "appearance"):
        expected = run_cli("neighbors", "Münze", "--language", "de", "--space", space)
        assert read_ranking(page, space) == split_lines(expected)
    expected = run_cli("translate", "Münze", "--source", "de", "--target", "ar")
    assert read_ranking(page, "translations-ar") == split_lines(expected)
    assert "round" in page.locator("#attributes").inner_text()


@pytest.mark.parametrize("section", ["#grounded", "#translations-de", "#map"])
def test_clicked_word_has_address_to_share(page, url, section):
    page.goto(f"{url}?word=dog&language=en")
    link = page.locator(f"{section} a:not([aria-current])").first
    word = link.text_content()
    with page.expect_navigation():
        link.click()
    page.goto(page.url)
    assert page.locator("h1").inner_text() == word
    assert read_ranking(page, "grounded")


def test_arabic_reads_right_to_left(page, url):
    page.goto(f"{url}?word=كلب&language=ar")
    directions = [
        page.locator(selector).evaluate("e => getComputedStyle(e).direction")
        for selector in ("#word", "#text ol", "#translations-en ol")
    ]
    assert directions == ["rtl", "rtl", "ltr"]


def test_unknown_word_stays_text_and_gets_advice(page, url):
    page.goto(url)
    page.get_by_label("Word or phrase").fill(MARKUP + "qqqxzqqqxzqqqxzqqqxz" * 2)
    page.get_by_role("button", name="Look up").click()
    message = page.get_by_role("alert").inner_text()
    assert MARKUP in message
    assert "Check the spelling" in message


@pytest.mark.parametrize(
    ("task", "content", "command"),
    [
        ("similarity", "prime;target;note\nHund;Katze;=1+1\nMaus;xqzv;<b>\n", "similarity --language de"),
        ("all-pairs", "word\nHund\nKatze\nxqzv\n", "similarity --language de --all-pairs"),
        ("embed", "word\nHund\nxqzv\n", "embed --language de --no-vectors"),
        ("neighbors", "word\nHund\nxqzv\n", "neighbors --language de"),
        ("translate", "word\nHund\nxqzv\n", "translate --source de --target ar"),
    ],
)
def test_download_equals_file_of_command(page, url, run_cli, tmp_path, task, content, command):
    (path := tmp_path / "list.csv").write_text(content, encoding="utf-8")
    run_cli(*command.split(), path, "--output", tmp_path / "expected.csv")
    page.goto(f"{url}lists")
    page.get_by_label("Or choose a spreadsheet").set_input_files(path)
    page.get_by_label("Compute").select_option(task)
    page.get_by_label("Language", exact=True).select_option("de")
    page.get_by_label("Second language").select_option("ar" if task == "translate" else "")
    page.get_by_role("button", name="Score").click()
    assert "xqzv" in page.locator("#missing").inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_pasted_pairs_are_paginated(page, url):
    page.goto(f"{url}lists")
    page.get_by_label("Paste one word").fill("dog, cat\n" * 100 + f"coin, {MARKUP}")
    page.get_by_role("button", name="Score").click()
    page.get_by_role("link", name="Next").click()
    page.get_by_text("Page 2 of 2").wait_for()
    assert page.locator("tbody td").all_inner_texts()[:2] == ["coin", f" {MARKUP}".strip()]


def test_empty_list_gets_advice(page, url):
    page.goto(f"{url}lists")
    page.get_by_role("button", name="Score").click()
    assert "Paste a list" in page.get_by_role("alert").inner_text()


def open_gallery(page, url):
    page.goto(f"{url}photos")
    page.get_by_role("heading", name="50 photos").wait_for()


def list_photo_names(page):
    page.get_by_role("heading", name="best match first").wait_for()
    return page.locator(".gallery bdi").all_inner_texts()[:5]


def list_file_names(stdout):
    return [line.split("\t")[0].rpartition("/")[2] for line in stdout.splitlines()]


def test_gallery_shows_progress_and_then_photos(page, server_factory, image_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("INTERLINGUAL_GROUNDING_CACHE", str(tmp_path))
    with server_factory("en", "--image-directory", image_directory) as url:
        page.goto(f"{url}photos")
        assert page.get_by_role("progressbar").is_visible()
        page.get_by_role("heading", name="50 photos").wait_for()
        page.wait_for_load_state("load")
        assert page.locator(".gallery img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


def test_search_by_words_matches_commands(page, url, run_cli, image_directory):
    open_gallery(page, url)
    page.get_by_label("Describe a photo").fill("كلب أزرق")
    page.get_by_label("Language").select_option("ar")
    page.get_by_role("button", name="Search").click()
    names = list_photo_names(page)
    assert names == list_file_names(run_cli("search", "كلب أزرق", image_directory, "--language", "ar"))
    stdout = run_cli("label", image_directory / names[0], "--language", "ar", "--topn", 3)
    assert page.locator(".labels a").all_inner_texts()[:3] == [line.split("\t")[1] for line in stdout.splitlines()]


def test_search_by_photo_matches_command(page, url, run_cli, image_directory):
    expected = list_file_names(run_cli("search", image_directory / "13.jpg", image_directory))
    open_gallery(page, url)
    page.get_by_role("link", name="Similar to 13.jpg").click()
    assert list_photo_names(page) == expected
    open_gallery(page, url)
    page.get_by_label("Or choose a photo").set_input_files(image_directory / "13.jpg")
    page.get_by_role("button", name="Find similar photos").click()
    assert list_photo_names(page) == expected


@pytest.mark.parametrize("path", ["?word=snake&language=en", "lists", "photos"])
def test_narrow_window_needs_no_horizontal_scrolling(page, url, path):
    page.set_viewport_size({"width": 320, "height": 640})
    open_gallery(page, url)
    page.goto(url + path)
    assert page.evaluate("document.documentElement.scrollWidth") == 320

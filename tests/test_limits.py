"""Oversized tables, images, captions and configs. `test_vector_files.py` has the same for vector files."""

import struct
import zipfile
import zlib

import openpyxl
import pytest
from PIL import Image
from support.environment import run_python
from support.generators import encode_image

# Prints the error of every oversized input, under resource limits that a missing check would exceed.
SCRIPT = """if True:
    import resource
    from functools import partial
    from pathlib import Path
    import interlingual_grounding as ig
    from interlingual_grounding.data.caption_files import ReadOptions, read_caption_file
    from interlingual_grounding.images.decoding import decode_image
    from interlingual_grounding.spreadsheets import read_table

    resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for call in (
        lambda: read_table("huge.csv"),
        lambda: read_table("bomb.xlsx"),
        lambda: decode_image(Path("huge.png").read_bytes(), 224, 2),
        lambda: ig.load("en").encode("dog " * 1_000_000, "en"),
        lambda: ig.read_vectors("long_word.txt"),
        lambda: ig.WordVectors(["a" * 50_000], [[1]]).export("long_word.npz"),
        lambda: read_table("stray.xlsx"),
        lambda: read_table("corner.xlsx"),
        lambda: read_table("stray.ods"),
        lambda: read_table("ragged.tsv", header=False),
        *(partial(read_caption_file, Path(f"{name}.jsonl"), ReadOptions(), []) for name in ("deep", "deeper", "keys")),
        lambda: ig.load("."),
    ):
        try:
            call()
        except ig.InputError as error:
            print(error)
"""


def test_oversized_input_is_rejected_within_memory_and_cpu_limits(tmp_path):
    pytest.importorskip("resource")
    for name in ("huge.csv", "config.json"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(3 << 30)  # sparse
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "x")
        archive.filelist[0].file_size = 3 << 29
    png = encode_image(Image.new("RGB", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png[24:29]
    (tmp_path / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    (tmp_path / "long_word.txt").write_text("a 1 2\n" + "b" * 50_000 + " 1 2\n")
    for name, address in (("stray", "AV1000000"), ("corner", "XFD1048576")):
        workbook = openpyxl.Workbook()
        workbook.active["A1"], workbook.active[address] = "word", "x"
        workbook.save(tmp_path / f"{name}.xlsx")
    with zipfile.ZipFile(tmp_path / "stray.ods", "w") as archive:
        row = '<table:table-row table:number-rows-repeated="999999">'
        cell = '<table:table-cell table:number-columns-repeated="48" office:value-type="float" office:value="1"/>'
        archive.writestr("content.xml", f"<table:table >{row}{cell}")
    (tmp_path / "ragged.tsv").write_text("a\tb" + "\t" * 10_000 + "\n" + "a\tb\n" * 4_000)
    for name, depth in (("deep", 5_000), ("deeper", 1_000_000)):
        (tmp_path / f"{name}.jsonl").write_text('{"en": ' + "[" * depth + "]" * depth + "}")
    (tmp_path / "keys.jsonl").write_text("\n".join(f'{{"en": {{"{index}": 1}}}}' for index in range(20_000)))
    *limit_errors, config_error = run_python("-c", SCRIPT, cwd=tmp_path).stdout.splitlines()
    assert ["limit" in message for message in limit_errors] == [True] * 13
    assert "not the config" in config_error

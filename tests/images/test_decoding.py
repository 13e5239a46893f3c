import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.generators import encode_image

import interlingual_grounding as ig
from interlingual_grounding import limits
from interlingual_grounding.images.decoding import decode_image

RED_ABOVE_BLUE = [[255, 0, 0], [0, 0, 255]]


def decode_left_corners(image, format="PNG", **options):
    return decode_bytes(encode_image(image, format, **options))


@pytest.fixture
def image():
    image = Image.new("RGB", (64, 64), "red")
    image.paste("blue", (0, 32, 64, 64))
    return image


def test_exif_orientation_is_applied(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    np.testing.assert_allclose(decode_left_corners(image.rotate(90), "JPEG", exif=exif), RED_ABOVE_BLUE, atol=5)


def test_cmyk_is_converted(image):
    np.testing.assert_allclose(decode_left_corners(image.convert("CMYK"), "JPEG"), RED_ABOVE_BLUE, atol=5)


@pytest.mark.parametrize(("mode", "colour", "expected"), [("L", 100, 100), ("I;16", 100 << 8, 100), ("RGBA", 0, 255)])
def test_other_modes_are_converted_to_rgb(mode, colour, expected):
    assert (decode_left_corners(Image.new(mode, (9, 9), colour)) == expected).all()


def test_image_above_pixel_limit_is_rejected(image, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 4000)
    with pytest.raises(ig.InputError, match="limit of 4,000 pixels"):
        decode_left_corners(image)


def decode_bytes(data):
    return decode_image(data, 16, Image.Resampling.BILINEAR)[[0, -1], 0]


def test_heic_is_decoded_and_rotated():
    data = Path(__file__).with_name("red_above_blue.heic").read_bytes()
    np.testing.assert_allclose(decode_bytes(data), RED_ABOVE_BLUE, atol=8)


def test_jpeg_of_200_megapixels_is_decoded():
    assert (decode_bytes(encode_image(Image.new("L", (16_320, 12_240), 100))) == 100).all()


def test_jpeg_without_end_marker_is_decoded(image):
    np.testing.assert_allclose(decode_bytes(encode_image(image)[:-2]), RED_ABOVE_BLUE, atol=5)


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L"])
def test_truncated_jpeg_is_rejected(mode):
    data = encode_image(Image.effect_noise((256, 256), 50).convert(mode))
    with pytest.raises(ig.InputError, match="truncated"):
        decode_bytes(data[: len(data) // 2])


def test_png_with_invalid_exif_is_decoded(image):
    np.testing.assert_array_equal(decode_left_corners(image, exif=b"Exif\0\0not a TIFF header"), RED_ABOVE_BLUE)


def test_orientation_is_applied_despite_mistyped_tag(image):
    orientation, text_as_resolution = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + text_as_resolution + bytes(4)
    np.testing.assert_allclose(decode_left_corners(image.rotate(90), "JPEG", exif=exif), RED_ABOVE_BLUE, atol=5)


def test_tiff_orientation_is_applied_once(image):
    np.testing.assert_array_equal(decode_left_corners(image.rotate(90), "TIFF", tiffinfo={274: 6}), RED_ABOVE_BLUE)


def test_avif_with_zeroed_data_is_rejected(image):
    header, marker, payload = encode_image(image, "AVIF").partition(b"mdat")
    with pytest.raises(ig.InputError):
        decode_bytes(header + marker + bytes(len(payload)))


@pytest.mark.parametrize(
    ("dtype", "white"), [("float32", 1), ("int32", 2**31 - 1), ("int32", 4095), (">u2", 65535), ("<u2", 4095)]
)
def test_deep_tiff_is_scaled(dtype, white):
    pixels = np.repeat([white, white / 2], 32 * 64).reshape(64, 64).astype(dtype)
    np.testing.assert_allclose(decode_left_corners(Image.fromarray(pixels), "TIFF")[:, 0], [255, 127.5], atol=1)

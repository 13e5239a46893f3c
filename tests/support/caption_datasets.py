"""Write and load small caption datasets."""

import json

from interlingual_grounding.data import DEFAULT_DATASET, DataSettings, load_captions
from support.generators import encode_parquet, generate_coloured_images

IMAGES = [image for image, _ in generate_coloured_images(10)]


def write_file(path, content):
    """Write a string as it is, and other content as JSON or JSON Lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str):
        content = "\n".join(map(json.dumps, content if path.suffix == ".jsonl" else [content]))
    path.write_text(content, encoding="utf-8")
    return path


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_parquet(rows))
    return path


def write_images(directory, images=IMAGES):
    """Write `images` as 0.jpg, 1.jpg and so on."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        (directory / f"{index}.jpg").write_bytes(image)
    return directory


def create_coco_document(word, format_reference=int, format_id=int):
    """Create COCO's JSON for `IMAGES`. A caption is `word` followed by the image's index."""
    return {
        "images": [{"id": format_id(index), "file_name": f"{index}.jpg"} for index in range(10)],
        "annotations": [{"image_id": format_reference(index), "caption": f"{word} {index}"} for index in range(10)],
    }


def format_csv(header, row_template, indices=range(10)):
    """Format one row per image: its file name, followed by `row_template` with its index."""
    return "\n".join([header, *(f"{index}.jpg" + row_template.format(index) for index in indices)])


def load_dataset(dataset=DEFAULT_DATASET, validation_only=False, **settings):
    return load_captions(DataSettings(dataset, **settings), validation_only=validation_only)


def list_captions(data):
    """List the captions of all images, from both splits, as sorted tuples with one item per language."""
    return sorted(
        tuple(tuple(lists[index]) for lists in images.captions.values())
        for images in (data.train, data.validation)
        for index in range(len(images))
    )


def load_caption_words(dataset, **settings):
    """Return by language the words that precede the image's index in its captions. All ten images must agree."""
    data, actual = load_dataset(dataset, **settings), {}
    assert len(data.train) + len(data.validation) == 10
    for images in (data.train, data.validation):
        for language, lists in images.captions.items():
            for name, texts in zip(images.ids, lists, strict=True):
                words = " ".join(text.removesuffix(f" {name[-5]}") for text in texts)
                assert actual.setdefault(language, words) == words
    return actual

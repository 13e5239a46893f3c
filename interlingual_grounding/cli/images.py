"""The commands that query images, `search` and `label`, and `serve`, which starts the explorer."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import check_output
from ..immutable import Array
from ..pretrained import GroundedVectors, load
from ..pretrained.loading import DEFAULT_MODEL
from ..progress import escape_control_characters
from . import parsing
from .parsing import AddArgument, Command, get_default, parse_positive_integer, print_ranking, resolve_language


def run_search(query: str, directory: str, language: str | None, topn: int, model: str, **load_options: Any) -> None:
    """Find the images in a directory that match a description or resemble an image."""
    from ..images.decoding import has_image_suffix

    vectors = load(model, **load_options)
    if has_image_suffix(query):
        print_ranking(vectors.search_by_image(query, directory, topn))
    else:
        print_ranking(vectors.search(query, directory, resolve_language(vectors, language), topn))


def _extract_all_features(vectors: GroundedVectors, sources: list[str]) -> list[tuple[str, Array]]:
    """Pair every readable image of the files and directories in `sources` with its features, in their order."""
    from ..images.features import extract_directory_features, extract_features
    from ..pretrained.image_search import get_model_image_encoder

    encoder, files = get_model_image_encoder(vectors), [path for path in map(Path, sources) if not path.is_dir()]
    features_by_file = dict(zip(files, extract_features(files, encoder), strict=True)) if files else {}
    images: list[tuple[str, Array]] = []
    for path in map(Path, sources):
        if path not in features_by_file:
            images += zip(*extract_directory_features(path, encoder), strict=True)
        elif (features := features_by_file[path]) is not None:
            images.append((str(path), features))
    if not images:
        raise InputError("None of the images can be read.")
    return images


def run_label(
    images: list[str],
    language: str | None,
    topn: int,
    model: str,
    encoding: str,
    labels: list[str] | None = None,
    labels_file: str = "",
    output: str | None = None,
    sheet: str | None = None,
    **load_options: Any,
) -> None:
    """Label every image, from your labels or else from the language's vocabulary."""
    from ..pretrained.image_search import ImageLabeler
    from ..spreadsheets import write_table
    from ..word_files import read_word_list

    if labels and labels_file:
        raise InputError("Give either --labels or --labels-file.")
    if missing_paths := [path for path in images if not Path(path).exists()]:
        raise InputError(f"{missing_paths[0]} is neither an image nor a directory.")
    vectors = load(model, **load_options)
    language = resolve_language(vectors, language)
    if labels_file:
        labels = read_word_list(labels_file, encoding=encoding, sheet=sheet)
    if labels is None:
        labeler = ImageLabeler.from_vocabulary(vectors, language)
    else:
        labeler = ImageLabeler.from_labels(vectors, labels, language)
    paths, features = zip(*_extract_all_features(vectors, images), strict=True)
    if output:
        check_output(output, *paths)
    rankings = zip(paths, labeler.rank_labels(vectors.encode_images(np.stack(features)), topn), strict=True)
    rows = [
        (escape_control_characters(path), label, round(score, 3))
        for path, ranking in rankings
        for label, score in ranking
    ]
    if output is None:
        print_ranking(rows)
    else:
        write_table(output, [["photo", "label", "score" if labels is None else "cosine"], *rows])


def run_serve(
    model: str,
    revision: str | None,
    language: str | None,
    port: int,
    image_directory: str | None = None,
    **options: Any,
) -> None:
    """Explore a model's words, word lists and photos in the browser."""
    if find_spec("flask") is None:
        raise InputError('The explorer needs its extra: pip install "interlingual-grounding[explorer]".')
    from ..explorer import serve_explorer

    serve_explorer(parsing.load_word_model(model, revision, language, **options), image_directory, port)


def add_serve_arguments(add: AddArgument) -> None:
    add("model", nargs="?", default=DEFAULT_MODEL, help="a preset, a directory, a Hub id or a vector file")
    add("--image-directory", metavar="DIRECTORY", help="the photos to show and to search")
    add("--port", type=int, default=7860, help="the port on 127.0.0.1; 0 selects a free one")
    add("--language", default=None, help="the language of a vector file")
    add("--revision", default=None, help="the model's branch, tag or commit on the Hub")
    add("--image-encoder", metavar="FILE", help="the .keras file of the model's image encoder, if it is not built in")


def _add_image_options(add: AddArgument, default_topn: int, topn_help: str) -> None:
    add("--topn", type=parse_positive_integer, default=default_topn, help=topn_help)
    parsing.add_language_option(add)
    parsing.add_model_options(add)
    add("--image-encoder", metavar="FILE", help="the .keras file of the model's image encoder, if it is not built in")


def add_search_arguments(add: AddArgument) -> None:
    add("query", help="a word, a sentence or an image file")
    add("directory", help="the directory to search, with its subdirectories")
    _add_image_options(add, get_default(GroundedVectors.search, "topn"), "the number of images to list")


def add_label_arguments(add: AddArgument) -> None:
    add("images", nargs="+", help="image files, or directories of them")
    add(
        "--labels",
        nargs="+",
        metavar="LABEL",
        help="the texts to choose from (default: the vocabulary)",
    )
    add("--labels-file", metavar="FILE", help="a word list with the labels")
    add("--output", help="a .csv, .tsv or .xlsx file (default: lines on standard output)")
    add("--sheet", help="the sheet with the labels, if the workbook has several")
    parsing.add_encoding_option(add)
    _add_image_options(add, 1, "the number of labels per image")  # one row per image, unlike `GroundedVectors.label`


COMMANDS = {
    "search": Command(run_search, add_search_arguments, '"a dog in the snow" my_photos --language en'),
    "label": Command(run_label, add_label_arguments, "my_photos --labels Hund Katze --language de"),
    "serve": Command(run_serve, add_serve_arguments, "--image-directory my_photos"),
}

"""The commands that build models and their inputs: `train`, `study`, `distill` and `prepare`."""

import argparse
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..images import DEFAULT_ENCODER, ENCODER_CHOICES
from ..markdown import format_interval
from ..pretrained.manifest import CONFIG_FILE
from ..tokenization import BUNDLED_LANGUAGES
from . import parsing
from .evaluation import print_table
from .parsing import AddArgument, Command, StoreMapping, parse_positive_integer, read_default


def _print_comparison(entries: list[dict[str, Any]], title: str) -> None:
    from ..pretrained.model_card import summarize_changes, tabulate_changes

    print_table(tabulate_changes(entries), title)
    if summary := summarize_changes(entries):
        print(summary)


def _print_retrieval(scores: list[dict[str, Any]], title: str) -> None:
    scores = [row for row in scores if row["metric"] in ("caption to image r@1", "caption to image r@10")]
    rows = [[row["language"], row["metric"], format_interval(row["score"], row["low"], row["high"])] for row in scores]
    print_table([["language", "measure", "score [95%]"], *rows], title)


def run_train(overrides: Mapping[str, str] | None = None, **options: Any) -> None:
    """Train or fine-tune a model. Repeat the command to resume it."""
    from ..trainer import train

    for name, value in (overrides or {}).items():
        with suppress(ValueError):  # text that is not JSON is a string
            value = json.loads(value)
        options[name.replace("-", "_")] = value
    info = train(**options).info
    images = f"{info['dataset']['validation']:,} validation images"
    if "before_after" in info:
        _print_comparison(info["before_after"], f"Before and after fine-tuning, with {images}")
    elif "scores" in info:
        _print_retrieval(info["scores"], f"Retrieval among {images}")
    if "gain" in info:
        _print_comparison(info["gain"], "What the text vectors gained")


def add_train_arguments(add: AddArgument) -> None:
    add_integer, add_mapping = partial(add, type=parse_positive_integer), partial(add, nargs="+", action=StoreMapping)
    # The recipe's defaults appear only in the help: passed as values, they would override those of another recipe.
    recipe, batch_size, patience, add_words = (
        read_default("trainer", "Recipe", field) for field in ("name", "batch_size", "patience", "add_words")
    )
    seed, precision = (read_default("trainer", "train", parameter) for parameter in ("seed", "precision"))
    dataset, languages = read_default("data", "DEFAULT_DATASET"), ", ".join(BUNDLED_LANGUAGES)
    add("--output", required=True, help="the directory for the model and its checkpoint")
    add("--dataset", default=dataset, help='a Hub id, a directory, a caption file or "demo"')
    add("--languages", nargs="+", help=f"the languages to train (default: those of {languages} that the dataset has)")
    add_mapping("--vectors", metavar="LANGUAGE=FILE", help="text vectors: a path or hf://... (default: the presets')")
    add_integer("--vector-limit", metavar="N", help="read only the first N words of every vector file")
    add("--prealign", metavar="METHOD", help='rotate tables onto the first: "identical", "images" or a dictionary file')
    add("--recipe", choices=[recipe, "paper"], help=f"the architecture and hyperparameters (default: {recipe})")
    add("--from", dest="base", metavar="MODEL", help="fine-tune this preset, directory or Hub id")
    add("--from-revision", dest="base_revision", metavar="REVISION", help="its branch, tag or commit on the Hub")
    add_words_help = f"add the captions' frequent unknown words (default: {add_words}, but never in the recipe paper)"
    add("--add-words", action=argparse.BooleanOptionalAction, help=add_words_help)
    add("--freeze-alignment", action="store_true", help="train only the caption encoders and the visual embeddings")
    add("--shuffle-images", action="store_true", help="a control: shuffle the images and the visual embeddings")
    add_integer("--epochs", help="the maximum number of epochs (default: the recipe's)")
    add_integer("--batch-size", help=f"the number of images per step (default: {batch_size})")
    patience_help = f"stop after this many epochs without a better validation loss (default: {patience})"
    add_integer("--patience", help=patience_help)
    add("--learning-rate", type=float, help="NAdam's learning rate (default: the recipe's)")
    add_mapping("--set", dest="overrides", metavar="FIELD=VALUE", help="any other field of the recipe")
    add("--seed", type=int, default=seed, help="the seed of the caption order and the random initialization")
    add("--precision", choices=["auto", "float32", "bfloat16"], default=precision, help="auto picks the faster dtype")
    add("--distribute", action="store_true", help="use all of JAX's devices and processes")
    add("--overwrite", action="store_true", help="restart, and replace any run or model in --output")
    add("--train-splits", nargs="+", metavar="SPLIT", help="the splits to train on (default: train and restval)")
    add("--require", nargs="+", metavar="LANGUAGE", help="use only images with captions in these languages")
    add_integer("--max-images", metavar="N", help="use only the first N training images, for a quick run")
    parsing.add_dataset_options(add)


def run_study(**options: Any) -> None:
    """Train and score a grid of language combinations, recipes and seeds. Repeat the command to resume it."""
    from ..trainer import study

    print(study(**options).read_text(encoding="utf-8"), end="")


def add_study_arguments(add: AddArgument) -> None:
    add("config", help="a TOML file")
    add("--output", required=True, help="the directory for the runs, tables and plots")
    add("--dataset", help="the dataset to train on, instead of the one in the file")


def run_distill(output: str, language: str, encoding: str, add_to: str | None = None, **options: Any) -> None:
    """Add a language to a model, or build a table of text vectors for it. Repeat the command to resume it."""
    from ..distill import add_language, distill_vectors

    if "words" in options:
        from ..word_files import read_word_list

        options["words"] = read_word_list(options["words"], encoding=encoding)
    if add_to is None:
        distill_vectors(language, **options).export(output)
    elif unsupported_options := [name for name in ("teachers", "templates", "width") if name in options]:
        raise InputError(f"--add-to uses the presets' settings, so it takes no --{unsupported_options[0]}.")
    elif Path(output).is_file() or (Path(output) / CONFIG_FILE).exists():
        raise InputError(f"With --add-to, --output must be a directory without a model. Received: {output}.")
    else:
        add_language(add_to, language, **options).save_pretrained(output)
    print(output)


def add_distill_arguments(add: AddArgument) -> None:
    size = read_default("distill", "distill_vectors", "size")
    add("--language", required=True, help="the language code, such as es")
    add("--add-to", metavar="MODEL", help="build text and visual vectors, and save this model with them")
    add("--output", required=True, help="with --add-to a directory; else a .safetensors file, or any export format")
    add("--size", type=parse_positive_integer, default=size, help="the number of most frequent words to include")
    add("--words", metavar="FILE", help="a word list to use instead")
    add("--senses", nargs="+", metavar="FILE", help="links from the words to WordNet, as in wn-wikt-spa.tab")
    add("--wordnet", metavar="FILE", help="a copy of WNdb-3.0.tar.gz, which --senses would otherwise download")
    add("--teachers", nargs="+", help="sentence encoders on the Hub or in directories (default: the presets')")
    add("--templates", nargs="+", help="prompts with {word} or {Word}, whose vectors are averaged")
    add("--width", type=parse_positive_integer, help="use a separate space of this dimension instead of the presets'")
    parsing.add_encoding_option(add)


def run_prepare(**options: Any) -> None:
    """Convert a dataset's images to features, as a dataset that can be trained on or pushed."""
    from ..data import prepare

    print(prepare(**options))


def add_prepare_arguments(add: AddArgument) -> None:
    add("--dataset", required=True, help="a Hub id, a directory of images, or a caption file")
    add("--output", required=True, help="the directory to write")
    add("--image-encoder", default=DEFAULT_ENCODER, help=f"the network to run: {ENCODER_CHOICES}")
    add("--splits", nargs="+", metavar="SPLIT", help="the splits to prepare (default: all)")
    parsing.add_caption_options(add, parameter_prefix="")


COMMANDS = {
    "train": Command(run_train, add_train_arguments, "--from en-de-ar --dataset my_photos --output runs/mine"),
    "study": Command(run_study, add_study_arguments, "study.toml --output runs/study"),
    "distill": Command(run_distill, add_distill_arguments, "--language es --add-to en-de-ar --output with-spanish"),
    "prepare": Command(run_prepare, add_prepare_arguments, "--dataset my_photos --output my_features"),
}

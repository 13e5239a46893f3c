"""The commands that share vectors: `export` for other tools, and `push` for the Hub."""

from pathlib import Path
from typing import Any

from ..errors import InputError
from ..pretrained import PRESETS, GroundedVectors, load
from ..pretrained.grounded_vectors import SPACES
from ..pretrained.loading import PRESET_PREFIX, find_preset, get_repo_id, is_model_source
from ..pretrained.manifest import CONFIG_FILE
from ..progress import escape_control_characters, logger
from ..tokenization import BUNDLED_LANGUAGES
from ..vectors import read_vectors
from .parsing import DEFAULT_SPACE, AddArgument, Command, add_language_option, parse_positive_integer, resolve_language

# Repeated from `vectors.writing`, whose import would slow down `--help`. A test compares the two.
_FORMATS = ("word2vec", "word2vec-binary", "glove", "numpy", "csv", "projector", "safetensors", "model2vec")


def run_export(
    model: str, output: str, language: str | None, revision: str | None = None, space: str | None = None, **options: Any
) -> None:
    """Write one language's vectors for other tools."""
    is_model2vec = options.get("format") == "model2vec"
    if is_model_source(model):
        vectors = load(model, revision=revision)
        language = resolve_language(vectors, language)
        table = vectors.full[language] if space == "full" else vectors.space(space or DEFAULT_SPACE, language)
    elif is_model2vec or space not in (None, "text"):
        raise InputError(f"{model} is not a model, so it has neither spaces to choose from nor a caption encoder.")
    else:
        table = read_vectors(model, language=language, limit=options.get("limit"), revision=revision)
    if not is_model2vec:
        table.export(output, **options)
    elif space not in (None, "grounded") or "spellings" in options:
        raise InputError("model2vec gets the caption encoder and the tokenizer, so it takes no --space or --spellings.")
    else:
        vectors.export_model2vec(output, table.language, options.get("limit"))
    release = f", from release {table.origin.release} of the presets" if table.origin.release else ""
    logger.info(f"Wrote {output}{release}.")


def add_export_arguments(add: AddArgument) -> None:
    add("model", help="a preset, a directory, a Hub id, or a vector file to convert")
    add("--output", required=True, help="the file to write, compressed if it ends in .gz; for model2vec, a directory")
    add_language_option(add)
    add("--format", choices=_FORMATS, help="the file format (default: from the extension of --output)")
    add("--limit", type=parse_positive_integer, help="export only this many words")
    add(
        "--spellings",
        choices=["exact", "typed", "lower"],
        help="the table's words; those and the frequent ones in their other case; or all in lower case "
        "(default: typed for the presets' words as word2vec or glove without --limit, else exact)",
    )
    add("--space", choices=SPACES, help=f"the vectors to use (default: {DEFAULT_SPACE})")
    add("--text", dest="space", action="store_const", const="text", help="short for --space text")
    add("--full", dest="space", action="store_const", const="full", help="use the alignment's full output dimension")
    add("--revision", help="the model's branch, tag or commit on the Hub")


def _load_combinations(source: str | None, namespace: str) -> dict[str, GroundedVectors]:
    """Load the presets, or the models in `source` or its subdirectories, keyed by their target repository."""
    if source is None:
        sources = [PRESET_PREFIX + name for name in PRESETS]
    elif find_preset(source) or (Path(source) / CONFIG_FILE).exists():
        sources = [source]
    else:
        sources = [str(path.parent.absolute()) for path in sorted(Path(source).glob(f"*/{CONFIG_FILE}"))]
    models = {get_repo_id(namespace, "-".join(model.languages)): model for model in map(load, sources)}
    if not sources or len(models) < len(sources):
        raise InputError(f"{source} must contain one model directory per combination of languages.")
    return models


def run_push(source: str | None = None, repo: str | None = None, namespace: str | None = None, **options: Any) -> None:
    """Publish a model, a set of language combinations or a prepared dataset on the Hub."""
    from ..data.preparation import PREPARED_RECORD_FILE, push_prepared
    from ..pretrained.publishing import push_models

    is_dataset = source is not None and (Path(source) / PREPARED_RECORD_FILE).exists()
    for name in ("license", "publish_caption_words") if is_dataset else ("languages",):
        if name in options:
            raise InputError(f"`{name}` does not apply to a {'dataset' if is_dataset else 'model'}.")
    if namespace and not repo:
        file_sizes = push_models(_load_combinations(source, namespace), **options)
    elif not (source and repo) or namespace:
        raise InputError("Give a model and a repository, as in `push runs/mine me/name`, or else --namespace.")
    elif not is_dataset:
        file_sizes = push_models({repo: load(source)}, **options)
    elif (Path(source) / CONFIG_FILE).exists():
        raise InputError(f"{source} contains both a model and a prepared dataset. Keep them in separate directories.")
    else:
        file_sizes = push_prepared(Path(source), repo, **options)
    for repo_id, sizes in file_sizes.items():
        for name, size in sizes.items():
            print(escape_control_characters(f"{repo_id}\t{name}\t{size}"))


def add_push_arguments(add: AddArgument) -> None:
    languages = f"{' '.join(BUNDLED_LANGUAGES)}, and those named when preparing it"
    add("source", nargs="?", help="a model, a prepared dataset, or with --namespace a directory of models")
    add("repo", nargs="?", help="the repository, as owner/name")
    add("--namespace", help="publish every combination there; the presets, if no source is given")
    add("--public", dest="private", action="store_false", help="create a public repository, or push to one")
    add("--overwrite", action="store_true", help="also replace files that no push wrote, and an edited card")
    add("--publish-caption-words", action="store_true", help="consent to publishing words taken from your captions")
    add("--languages", nargs="+", help=f"a dataset's caption languages (default: {languages})")
    add("--license", help="the license id for the card; inherited terms go into LICENSE in any case (default: other)")
    add("--dry-run", action="store_true", help="run every check and report what would change, but upload nothing")


COMMANDS = {
    "export": Command(run_export, add_export_arguments, "en-de-ar --language de --limit 20000 --output de.bin"),
    "push": Command(run_push, add_push_arguments, "runs/mine me/my-model --dry-run"),
}

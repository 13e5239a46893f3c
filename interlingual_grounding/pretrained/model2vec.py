"""Export a mean caption encoder as a static embedding model, which model2vec and sentence-transformers open.

A sentence vector is the direction of `sum(gate * grounded) / sum(gate) @ kernel + bias`. That is the direction of the
plain mean of the rows `gate * (grounded @ kernel + bias)`, to which rows of zeros may be added at will.
"""

from pathlib import Path

import numpy as np
import tokenizers
from scipy.special import expit
from tokenizers import Regex, models, normalizers

from ..arguments import check_integer
from ..errors import InputError
from ..files import add_checksum, format_json, read_user_document, write_directory_atomically
from ..hardware import split_range
from ..immutable import Array
from ..markdown import escape_markdown
from ..tokenization import Tokenizer, get_language_record
from ..tokenization.languages import parse_short_forms
from ..tokenization.normalization import DAGGER_ALEF, IGNORED_CHARACTERS
from ..tokenization.vocabulary import Vocabulary
from ..vectors.matrices import BLOCK_ROWS
from ..vectors.tensors import save_tensors
from ..version import __version__
from .model_card import LICENSE_FILE, render_license
from .sentence_encoding import get_output_offset
from .state import ModelState, build_grounded_rows

_METADATA_KEY = "interlingual_grounding"  # the key in config.json that marks a directory as this package's export
_MARKERS = ("[UNK]", "<", ">", "^")  # their rows are zero
_MODULES = [
    {"idx": 0, "name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"},
    {"idx": 1, "name": "1", "path": "1_Normalize", "type": "sentence_transformers.models.Normalize"},
]


def _create_normalizer(language: str) -> normalizers.Normalizer:
    """Normalize as the tokenizer does, and mark words and capitals: "Ein T-Shirt!" is `>^<ein>^<t>^<shirt><><`."""
    record = get_language_record(language)
    same_letters = {"ß": "ss", "ς": "σ", **record.same_letters, **record.transliterations}
    return normalizers.Sequence(
        [
            normalizers.NFKC(),
            normalizers.Replace(Regex(f"{IGNORED_CHARACTERS.pattern}|{DAGGER_ALEF}"), ""),
            normalizers.NFC(),
            *(
                normalizers.Replace(Regex(rf"(?i){before}{pattern.replace('`', '`’')}(?!\p{{L}})"), replacement)
                for is_suffix, pattern, replacement in parse_short_forms(record.short_forms)
                for before in [r"(?<=\p{L})" if is_suffix else r"(?<!\p{L})"]
            ),
            normalizers.Prepend(" "),
            normalizers.Replace(Regex(r"\z"), " "),
            normalizers.Replace(Regex(r"[^\p{L}\p{M}\p{N}\s'’_-]"), " \0 "),  # punctuation ends a phrase
            normalizers.Replace(Regex(r"[^\p{L}\p{M}\p{N}\x00]+"), "><"),
            normalizers.Replace("\0", ""),
            normalizers.Replace(Regex(r"<(?=\p{Lu})"), "^<"),
            *(normalizers.Replace(old, new) for old, new in record.before_case.items()),
            normalizers.Lowercase(),
            *(normalizers.Replace(old, new) for old, new in same_letters.items()),
        ]
    )


def _list_tokens(vocabulary: Vocabulary, normalizer: normalizers.Normalizer, join_phrases: bool) -> dict[str, int]:
    """Map each token to its row. A capital needs a token of its own only where it makes another word: Essen, essen."""
    rows: dict[str, int] = {}
    tokenizer = Tokenizer(vocabulary)
    for word in vocabulary.words:
        for spelling in dict.fromkeys([word, word.lower(), word[:1].upper() + word[1:]]):
            words = [spelling] if spelling.isalpha() else tokenizer.split_text(spelling, join_phrases)
            if len(words) == 1 and (row := vocabulary.find_row(words[0])) is not None:
                rows.setdefault(normalizer.normalize_str(spelling)[1:-1], row)
    return {token: row for token, row in rows.items() if token[0] != "^" or rows.get(token[1:]) != row}


def _compute_embeddings(model: ModelState, language: str, rows: Array) -> Array:
    names = "gate", "kernel", "bias"
    gate, kernel, bias = (model.encoders[f"{language}.{name}"].astype(np.float32) for name in names)
    bias = bias - get_output_offset(model)
    grounded = build_grounded_rows(model, language, model.alignment)
    embeddings = np.zeros((len(_MARKERS) + len(rows), len(bias)), np.float16)
    for block in split_range(len(rows), BLOCK_ROWS):
        vectors = grounded[rows[block]]
        embeddings[len(_MARKERS) :][block] = (vectors @ kernel + bias) * expit(vectors @ gate)
    return embeddings


def _check_directory(directory: Path) -> None:
    config = directory / "config.json"
    is_export = config.is_file() and f'"{_METADATA_KEY}"'.encode() in config.read_bytes()
    if directory.exists() and not is_export and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is neither an empty directory nor an earlier export. Choose another output.")


def write_model2vec(model: ModelState, directory: Path, language: str, limit: int | None) -> None:
    """Implement `GroundedVectors.export_model2vec`."""
    check_integer(limit, "limit")
    text = model.text[language]
    if model.config.encoder != "mean":
        raise InputError("Only a model with the mean caption encoder, as the default recipe trains it, fits model2vec.")
    _check_directory(directory := directory.expanduser())
    normalizer = _create_normalizer(text.language)
    token_rows = _list_tokens(text.vocabulary.truncate(limit or len(text)), normalizer, model.config.phrases)
    # With equal scores Unigram minimizes the token count, so it joins phrases. An unknown word matches nothing.
    tokenizer = tokenizers.Tokenizer(models.Unigram([(token, -1.0) for token in (*_MARKERS, *token_rows)], unk_id=0))
    tokenizer.normalizer = normalizer
    embeddings = _compute_embeddings(model, text.language, np.fromiter(token_rows.values(), np.intp))

    terms = list(dict.fromkeys([*model.info.get("terms", ()), *text.origin.terms]))
    metadata = {"version": __version__, "presets_release": text.origin.release, "terms": terms}
    config = {"model_type": "model2vec", "hidden_dim": embeddings.shape[1], "normalize": True, "max_length": None}
    card = [
        f"---\nlibrary_name: model2vec\nlanguage: ['{text.language.partition('_')[0]}']\n---\n",
        f"Sentence vectors from interlingual-grounding, in the space of {escape_markdown(model.image_encoder)}.\n",
        *(f"- {escape_markdown(term)}" for term in terms),
    ]
    files = {
        "config.json": format_json(config | {_METADATA_KEY: metadata}),
        "modules.json": format_json(_MODULES),
        "tokenizer.json": tokenizer.to_str(),
        "README.md": add_checksum("\n".join(card)),
        LICENSE_FILE: render_license(model),
    }
    with write_directory_atomically(directory) as staging:
        for name, content in files.items():
            if name.endswith(".json") or read_user_document(directory / name) is None:
                (staging / name).write_bytes(content.encode())
        save_tensors(staging / "model.safetensors", {"embeddings": embeddings})

"""Convert between `GroundedVectors` and the Keras model."""

import traceback
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..arguments import convert_texts
from ..errors import InputError
from ..files import StrPath, write_output
from ..immutable import Array
from ..modeling.embeddings import build_custom_alignment
from ..modeling.model import WEIGHT_SCALE, GroundingModel
from ..modeling.serialization import check_same_config, deserialize_layer, serialize_object, summarize_config
from ..vectors import WordVectors
from ..vectors.linalg import FREQUENT_WORD_COUNT, pad_embeddings
from .config import Config, get_layer_arrays, select_arguments
from .grounded_vectors import GroundedVectors, load
from .provenance import Provenance, remove_local_names
from .saving import save_model
from .visual_embeddings import VisualEmbeddings, apply_deltas, find_sorted_indices

import keras  # isort: skip

_TRAINABLE_WORD_COUNT = 10_000  # `fit` can change the visual embeddings of this many of the most frequent words
_MIN_SUBWORD_COUNT = 4  # the subword axis is padded to this size, so that batches have one shape
_ROUNDING_TOLERANCE = 1e-5  # a smaller difference in a visual embedding is not a change
_EncodedInKeras = GroundedVectors  # pickles of release 0.4 contain this name


def _select_encoder(config: Config, language: str, encoder: Any) -> Any:
    """Return the name or the layer of a language's encoder: that in the user's `encoder`, or else the recorded one."""
    recorded = (config.encoder_layers or {}).get(language) if config.encoder == "own" else config.encoder
    if isinstance(recorded, str):
        return recorded
    layer = encoder.get(language) if isinstance(encoder, Mapping) else encoder
    return deserialize_layer(recorded, "encoder") if layer is None else layer


def build_keras_model[Model: GroundingModel](
    model_class: type[Model],
    config: Config,
    arrays: Mapping[str, Array],
    encoder: Any,
    alignment: Any,
    **arguments: Any,
) -> tuple[Model, Config]:
    """Build a model with the weights `arrays`, and return it with a config that records its custom layers.

    `encoder` and `alignment` are the user's layers or None. `arguments` are those of the model that `config` lacks.
    """
    if (encoder is not None and config.encoder != "own") or (alignment is not None and "alignment" in arrays):
        raise InputError("`encoder` and `alignment` cannot replace the built-in layers that a model was trained with.")
    if alignment is None and config.alignment_layer is not None:
        alignment = deserialize_layer(config.alignment_layer, "alignment")
    arguments["encoder"] = {language: _select_encoder(config, language, encoder) for language in arguments["tables"]}
    settings = select_arguments(msgspec.structs.asdict(config), GroundingModel.__init__)
    model = model_class(alignment=alignment, **settings | arguments)

    encoder_layers: dict[str, Any] = dict(config.encoder_layers or {})
    for language, layer in model.get_encoder_arguments().items() if config.encoder == "own" else ():
        layer_config = layer if isinstance(layer, str) else serialize_object(layer)
        check_same_config(encoder_layers.setdefault(language, layer_config), layer_config, "encoder")
    config = msgspec.structs.replace(config, encoder_layers=encoder_layers or None)
    if model.has_custom_alignment:
        layer_config = serialize_object(model.alignment)
        config = msgspec.structs.replace(config, alignment_layer=config.alignment_layer or layer_config)
        check_same_config(config.alignment_layer, layer_config, "alignment")
    model.set_arrays(arrays)
    return model, config


def _precompute_alignment(
    model: GroundingModel, text: Mapping[str, WordVectors], centres: Mapping[str, Array]
) -> dict[str, Array]:
    """Return a custom alignment's output for every word, and as "alignment" its least-squares linear approximation."""
    layer, _ = build_custom_alignment(model.alignment, model.text_width)  # a copy, which is not distributed
    arrays, frequent_inputs = {}, []
    for language, table in text.items():
        center = centres[language]
        blocks = (pad_embeddings(rows - center, model.text_width) for _, rows in table.storage.iterate_blocks())
        outputs = [keras.ops.convert_to_numpy(keras.ops.cast(layer(block), "float32")) for block in blocks]
        arrays[f"aligned.{language}"] = np.concatenate(outputs)
        frequent_inputs.append(pad_embeddings(table.get_rows(slice(FREQUENT_WORD_COUNT)) - center, model.text_width))
    frequent_outputs = [rows[:FREQUENT_WORD_COUNT] for rows in arrays.values()]
    return arrays | {"alignment": np.linalg.lstsq(np.vstack(frequent_inputs), np.vstack(frequent_outputs))[0]}


def create_vectors(model: GroundingModel, **fields: Any) -> GroundedVectors:
    """Create `GroundedVectors` from the current alignment and encoders of `model`, and from all other `fields`."""
    arrays = model.get_arrays()
    if model.has_custom_alignment:
        arrays |= _precompute_alignment(model, fields["text"], fields["centres"])
    fields.update(alignment=arrays.pop("alignment"), encoders=arrays)
    vectors = GroundedVectors(**fields)
    vectors.custom_encoders = model.get_encoder_arguments()
    return vectors


def summarize_components(config: Config) -> dict[str, Any]:
    """Return the entries of `info["recipe"]` that name the user's Keras objects on the card."""
    components = {"encoder": config.encoder_layers, "alignment": config.alignment_layer, "loss": config.loss}
    summaries = {name: summarize_config(value) for name, value in components.items() if value is not None}
    if config.optimizer is None:
        return summaries | {"optimizer": "Nadam"}
    return summaries | {"optimizer": summarize_config(config.optimizer), "learning_rate": None}


def _get_trainable_rows(embeddings: VisualEmbeddings) -> Array:
    return np.unique(embeddings.visual_row_indices[:_TRAINABLE_WORD_COUNT])


@keras.saving.register_keras_serializable("interlingual_grounding")
class PretrainedModel(GroundingModel):
    """A `GroundingModel` with its vocabularies, as `load_model` returns it."""

    @classmethod
    def from_vectors(
        cls, vectors: GroundedVectors, name: str, encoder: Any = None, alignment: Any = None
    ) -> PretrainedModel:
        if vectors.config.encoder is None:
            raise InputError(f"{name} has no caption encoders.")
        looks = vectors.looks if vectors.visual_width else {}
        trainable_rows = {language: _get_trainable_rows(embeddings) for language, embeddings in looks.items()}
        model, config = build_keras_model(
            cls,
            vectors.config,
            get_layer_arrays(vectors),
            encoder,
            alignment,
            tables={language: (len(table), table.vector_size) for language, table in vectors.text.items()},
            text_width=vectors.alignment.shape[0],
            grounded_width=vectors.alignment.shape[1],
            image_width=len(vectors.encoders["image_mean"]),
            encoder_pulls=dict.fromkeys(vectors.languages, vectors.config.encoder_pull),
            visual_width=vectors.visual_width,
            learned_looks={language: len(rows) for language, rows in trainable_rows.items()},
        )
        for language, table in vectors.text.items():
            model.set_text_vectors(language, table.storage.to_array() - vectors.centres[language])
        for language, rows in trainable_rows.items():
            delta_indices = find_sorted_indices(rows, looks[language].visual_row_indices)
            word_rows = looks[language].get_word_rows(1).to_array()
            model.looks[language].set_initial_embeddings(word_rows, delta_indices, np.ones(len(rows)))
        base = copy(vectors)
        base.config = config
        model._set_base(base, name)
        return model

    def _set_base(self, vectors: GroundedVectors, name: str) -> None:
        self._get_base = lambda: (vectors, name)  # inside a function, Keras neither tracks nor saves them

    def tokenize(self, captions: str | Sequence[str], language: str, length: int | None = None) -> Array:
        """Tokenize captions as `encode` does. Unknown words are skipped.

        Args:
            captions: One caption or several.
            language: Their language code.
            length: Pad to at least this many words. By default, to the longest caption.

        Returns:
            The integers that the model takes as `{language: tokens}`. Their shape is `(captions, words, subwords, 2)`,
            or `(captions, words)` for a model that composes no words.
        """
        base = self._get_base()[0]
        tokenizer, compose = base.text[language].tokenizer, base.config.compose
        texts = convert_texts(captions, "captions")
        sentences = [tokenizer.split_text(text, base.config.phrases) for text in texts]
        matches = {word: tokenizer.match_word(word, compose) for words in sentences for word in words}
        rows = [[matches[word] for word in words if matches[word].rows] for words in sentences]
        subword_count = max([_MIN_SUBWORD_COUNT, *(len(match.rows) for match in matches.values())])
        tokens = np.zeros((len(rows), max([length or 1, *map(len, rows)]), subword_count, 2), np.int32)
        for caption, words in zip(tokens, rows, strict=True):
            for word, match in zip(caption, words, strict=False):
                for subword, row, weight in zip(word, match.rows, match.weights, strict=False):
                    subword[:] = row + 1, round(weight * WEIGHT_SCALE)
        return tokens if compose else np.ascontiguousarray(tokens[:, :, 0, 0])

    def _extract_text_vectors(self, language: str) -> WordVectors:
        """Return the base's table itself, unless a user has trained the embedding."""
        base = self._get_base()[0]
        text, centre = base.text[language], base.centres[language]
        table = self.embeddings[language].get_weights()[0][1:]
        if all(np.array_equal(table[block], rows - centre) for block, rows in text.storage.iterate_blocks()):
            return text
        origin = msgspec.structs.replace(text.origin, name=f"{text.origin.name}, trained further", release=None)
        return WordVectors(text.vocabulary, table + centre, origin=origin)

    def _extract_visual_embeddings(self, language: str) -> VisualEmbeddings:
        """Return the base's embeddings, with the changes that `load_weights` and `fit` have made."""
        embeddings, layer = self._get_base()[0].looks[language], self.looks[language]
        rows, word_indices = np.unique(embeddings.visual_row_indices, return_index=True)
        base_vectors = embeddings.get_word_rows(1).gather_rows(word_indices)
        deltas = layer.initial_embeddings.numpy()[word_indices + 1] - base_vectors
        is_changed = np.abs(deltas).max(axis=1) > _ROUNDING_TOLERANCE
        embeddings = apply_deltas(embeddings, rows[is_changed], deltas[is_changed])
        return apply_deltas(embeddings, _get_trainable_rows(embeddings), layer.compute_deltas())

    def to_vectors(self) -> GroundedVectors:
        """Copy the current weights. If they have changed, the base's scores are dropped.

        Returns:
            The grounded vectors and the encoders, with the visual embeddings and any text vectors that were trained.
        """
        base, name = self._get_base()
        text = {language: self._extract_text_vectors(language) for language in base.languages}
        looks = dict(base.looks) | {language: self._extract_visual_embeddings(language) for language in self.looks}
        saved_arrays = get_layer_arrays(base)
        is_unchanged = (
            all(np.array_equal(array, saved_arrays[key]) for key, array in self.get_arrays().items())
            and all(text[language] is base.text[language] for language in text)
            and all(looks[language] is base.looks[language] for language in looks)
        )
        config, info = base.config, deepcopy(base.info)
        if not is_unchanged:
            recipe = info.get("recipe", {})
            if self.compiled:
                loss = None if self.loss is None else serialize_object(self.loss)
                config = msgspec.structs.replace(config, loss=loss, optimizer=serialize_object(self.optimizer))
                recipe |= {"loss": None} | summarize_components(config)
            info = Provenance(recipe=recipe, terms=info.get("terms", []), base_model=name)
        fields = base.get_arguments() | {"text": text, "looks": looks, "config": config, "info": info}
        vectors = create_vectors(self, **fields)
        vectors.source_directory = base.source_directory
        return vectors

    def save_pretrained(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Save `to_vectors()`.

        Args:
            folder: The output directory.
            overwrite: As for `GroundedVectors.save_pretrained`.
        """
        self.to_vectors().save_pretrained(folder, overwrite=overwrite)
        self._get_base()[0].source_directory = Path(folder).expanduser().resolve()

    def save(self, filepath: Any, overwrite: bool = True, zipped: bool | None = None, **kwargs: Any) -> Any:
        """Save as any Keras model does. A `.keras` file is replaced atomically, and `hf://` calls `push_to_hub`.

        Args:
            filepath: A path, or `hf://owner/name`.
            overwrite: As for `keras.Model.save`. It does not apply to a repository.
            zipped: As for `keras.Model.save`.
            kwargs: The arguments of `keras.Model.save` or, for a repository, of `push_to_hub`.

        Returns:
            The result of that method.
        """
        address = str(filepath)
        if address.startswith("hf://"):
            return self.push_to_hub(address.removeprefix("hf://"), **kwargs)
        if "://" in address or not address.endswith(".keras") or not overwrite:
            return super().save(filepath, overwrite, zipped, **kwargs)
        with write_output(filepath) as temporary_path:
            return super().save(temporary_path, overwrite, zipped, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Upload `to_vectors()`.

        Args:
            repo_id: The repository, as owner/name.
            options: The other arguments of `GroundedVectors.push_to_hub`.

        Returns:
            The result of that method.
        """
        return self.to_vectors().push_to_hub(repo_id, **options)

    def export(self, filepath: StrPath, *args: Any, input_signature: Any = None, **options: Any) -> Any:
        """Export for inference, as any Keras model does.

        Args:
            filepath: The output path.
            args: As for `keras.Model.export`.
            input_signature: By default the export takes the result of `tokenize` for every language of the model.
            options: As for `keras.Model.export`.

        Returns:
            The result of that method.
        """
        shape = (None, None, None, 2) if self._get_base()[0].config.compose else (None, None)
        tokens = {language: keras.InputSpec(dtype="int32", shape=shape, name=language) for language in self.languages}
        return super().export(filepath, *args, input_signature=input_signature or [tokens], **options)

    def save_assets(self, directory: str) -> None:
        # `keras.saving.save_model` bypasses `save`, and offers no other hook before it uploads to a public repository.
        if any(frame.f_code.co_name == "_upload_model_to_hf" for frame, _ in traceback.walk_stack(None)):
            raise InputError("Keras's upload skips the checks of a push. Use `model.push_to_hub(repo_id)` instead.")
        base, name = self._get_base()
        save_model(replace(base, info=remove_local_names(base.info)), Path(directory), overwrite=True)
        (Path(directory) / "name.txt").write_text(name, encoding="utf-8")

    def load_assets(self, directory: str) -> None:
        self._set_base(load(Path(directory)), (Path(directory) / "name.txt").read_text(encoding="utf-8"))

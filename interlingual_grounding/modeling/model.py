"""The joint model of all languages, from token ids to image features."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import keras
import numpy as np
from keras import ops

from ..immutable import Array
from ..tokenization import FOREIGN_ROW_STRIDE
from .embeddings import Alignment, LookTable, build_custom_alignment, create_text_embedding
from .encoders import BUILTIN_ENCODERS, MeanCaptionEncoder, OwnCaptionEncoder, assign_weights, build_encoder
from .losses import ContrastiveLoss, DistancePenalty, compute_masked_loss, find_image_indices, get_loss
from .packing import FIXED_SHAPES

WEIGHT_SCALE = 1_000_000  # subword weights are integers, so that no dtype policy rounds them or the ids beside them
IMAGE_INDICES = "image_indices"  # the optional input that identifies every row's image


def _compute_word_mask(tokens: Any) -> Any:
    """Return the `(batch, time)` mask that is false at padding."""
    return ops.not_equal(tokens if len(tokens.shape) == 2 else tokens[:, :, 0, 0], 0)


def _select_language(value: Any, language: str, languages: Any) -> Any:
    """Return one language's entry of an argument that is a dict, a list in Keras's order, or one value for all."""
    if isinstance(value, list | tuple):
        return value[sorted(languages).index(language)]
    return value.get(language) if isinstance(value, Mapping) and "class_name" not in value else value


@keras.saving.register_keras_serializable("interlingual_grounding")
class GroundingModel(keras.Model):
    """Frozen text vectors -> one shared alignment, joined to visual embeddings -> an encoder -> image features.

    Takes `{language: (batch, time) token ids}`, for all languages or some, and returns `{language: (batch, features)}`.
    Id 0 is padding. Composed words are `(batch, time, subwords, 2)` integers: a subword's id, and its weight in
    millionths. `y` is one `(batch, features)` array, or one per language. Under any loss, an empty caption has a sample
    weight of 0, and the penalties apply as regularizers. If compiled without a loss, the model uses its `objective`.

    Args:
        tables: For every language, the vocabulary size and the dimension of its text vectors.
        grounded_width: The output dimension of the linear alignment.
        image_width: The dimension of the image features.
        encoder: "lstm", "mean", a layer for `OwnCaptionEncoder`, or a dict with one of these for every language.
        objective: "mse", or "contrastive", which compares with the features minus `image_mean`.
        temperature: Raising it softens the contrastive loss.
        cross_lingual: The weight of the contrastive loss between captions in different languages.
        pull: The weight, per input language, of the linear alignment's relative squared change.
        encoder_pulls: By language, the weight of a built-in encoder's squared change. Gates are not penalized.
        visual_width: The dimension of the visual embeddings, or 0 for a model without them.
        visual_weight: The norm of the visual part of a word with a visualness of 1.
        learned_looks: For every language, the number of trainable visual embeddings.
        look_pull: The weight of their deltas' squared norms, where a delta is divided by its confidence.
        alignment: A layer that maps `(words, text_width)` to `(words, any)`, instead of the linear alignment.
        text_width: The alignment's input dimension. By default, that of the widest table.
        kwargs: As for any `keras.Model`.

    >>> model = GroundingModel({"en": (50, 8), "de": (70, 8)}, grounded_width=16, image_width=32)
    >>> model.set_text_vectors("en", np.ones((50, 8)))
    >>> model({"en": np.array([[3, 9, 0]])})["en"].shape == (1, 32)
    True
    """

    def __init__(
        self,
        tables: Mapping[str, Sequence[int]],
        grounded_width: int = 1024,
        image_width: int = 2048,
        encoder: Any = "lstm",
        objective: str = "mse",
        temperature: float = 0.05,
        cross_lingual: float = 0.0,
        pull: float = 0.0,
        encoder_pulls: Mapping[str, float] | None = None,
        visual_width: int = 0,
        visual_weight: float = 1.0,
        learned_looks: Mapping[str, int] | None = None,
        look_pull: float = 0.0,
        alignment: Any = None,
        text_width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if objective not in ("mse", "contrastive"):
            raise ValueError(f'`objective` must be "mse" or "contrastive". Received: {objective!r}.')
        self.languages, self.has_custom_alignment = tuple(tables), alignment is not None
        self.objective, self.temperature, self.cross_lingual = objective, temperature, cross_lingual
        self.pull, self.look_pull = pull, look_pull
        self.image_width, self.visual_width, self.visual_weight = image_width, visual_width, visual_weight
        self.text_width = text_width or max(embedding_dim for _, embedding_dim in tables.values())

        self.embeddings, self.looks, self.encoders = dict[str, Any](), dict[str, Any](), dict[str, Any]()
        for language, (word_count, embedding_dim) in tables.items():
            self.embeddings[language] = create_text_embedding(word_count, embedding_dim, f"text_{language}")
        for language, (word_count, _) in tables.items() if visual_width else ():
            sizes = word_count, visual_width, (learned_looks or {}).get(language, 0)
            self.looks[language] = LookTable(*sizes, visual_weight, name=f"look_{language}")
        if self.has_custom_alignment:
            self.alignment, self.grounded_width = build_custom_alignment(alignment, self.text_width)
        else:
            self.alignment = Alignment(grounded_width, dtype=self.dtype_policy, name="alignment")
            self.alignment.build((None, self.text_width))
            self.grounded_width = grounded_width
        for language in tables:
            layer, input_dim = _select_language(encoder, language, tables), self.grounded_width + visual_width
            options = {"dtype": self.dtype_policy, "name": f"encoder_{language}"}
            self.encoders[language] = build_encoder(layer, input_dim, image_width, **options)
        # TensorFlow's XLA would recompile for every number of packed words in a batch.
        self.supports_jit = not any(map(self._uses_packing, tables))

        self.image_mean = self._add_constant("image_mean", (image_width,))
        self.encoder_pulls = {
            language: factor
            for language, factor in (encoder_pulls or {}).items()
            if factor and not isinstance(self.encoders[language], OwnCaptionEncoder)
        }
        self._input_language_count = len(tables)
        self._add_regularizers()
        self.set_arrays({})
        self.language_losses = {language: keras.metrics.Mean(f"loss_{language}") for language in tables}
        self.built = True

    def _add_constant(self, name: str, shape: Sequence[int]) -> Any:
        return self.add_weight(shape, "zeros", trainable=False, autocast=False, name=name)

    def _add_regularizers(self) -> None:
        """Attach the penalties. An anchor is a constant that stores the initial value of a weight."""
        if self.pull and not self.has_custom_alignment:
            anchor = self._add_constant("anchor", self.alignment.kernel.shape)
            self.alignment.kernel.regularizer = DistancePenalty(
                lambda: self.pull * self._input_language_count / ops.sum(ops.square(anchor)), anchor
            )
        for language in self.encoder_pulls:
            for name, weight in self.encoders[language].get_named_weights().items():
                if name != "gate":
                    encoder_anchor = self._add_constant(f"anchor_{language}_{name}", weight.shape)
                    weight.regularizer = DistancePenalty(partial(self.encoder_pulls.get, language), encoder_anchor)
        for table in self.looks.values() if self.look_pull else ():
            get_factor = partial(lambda speed: self.look_pull * ops.square(speed), table.speed)
            table.unscaled_deltas.regularizer = DistancePenalty(get_factor)

    def set_text_vectors(self, language: str, table: Array) -> None:
        """Fill a language's text embedding. Row `i` of `table` belongs to id `i + 1`."""
        self.embeddings[language].set_weights([np.pad(table, [(1, 0), (0, 0)])])

    def _get_named_weights(self) -> dict[str, Any]:
        if self.has_custom_alignment:
            weights = {f"alignment.{index}": weight for index, weight in enumerate(self.alignment.weights)}
        else:
            weights = {"alignment": self.alignment.kernel}
        for language, encoder in self.encoders.items():
            weights |= {f"{language}.{name}": weight for name, weight in encoder.get_named_weights().items()}
        return weights | {"image_mean": self.image_mean}

    def get_arrays(self) -> dict[str, Array]:
        """Copy the alignment, the mean image and the encoders' weights, by their names in the saved format."""
        return {name: np.array(weight.numpy()) for name, weight in self._get_named_weights().items()}

    def set_arrays(self, arrays: Mapping[str, Array]) -> None:
        """Set any layers' arrays from `get_arrays`. The penalties then measure distance from the current weights."""
        weights = self._get_named_weights()
        assign_weights(weights, arrays)
        for weight in weights.values():
            if isinstance(weight.regularizer, DistancePenalty):
                weight.regularizer.reference.assign(np.array(weight.numpy()))  # a copy: JAX crashes on a shared buffer

    def _apply_custom_alignment(self, vectors: Any, training: bool | None) -> Any:
        """Align `(..., embedding_dim)` text vectors, after zero-padding them to `text_width`."""
        embedding_dim = vectors.shape[-1]
        rows = ops.pad(ops.reshape(vectors, (-1, embedding_dim)), [(0, 0), (0, self.text_width - embedding_dim)])
        aligned = ops.cast(self.alignment(rows, training=training), "float32")
        return ops.reshape(aligned, (*ops.shape(vectors)[:-1], self.grounded_width))

    def _embed_ids(self, language: str, ids: Any, training: bool | None) -> Any:
        """Return every id's text vector joined to its visual part. Only a custom alignment is applied here."""
        vectors = self.embeddings[language](ids)
        if self.has_custom_alignment:
            vectors = ops.where(ops.not_equal(ids, 0)[..., None], self._apply_custom_alignment(vectors, training), 0.0)
        return ops.concatenate([vectors, self.looks[language](ids)], axis=-1) if self.visual_width else vectors

    def _embed_words(self, language: str, tokens: Any, has_subwords: bool, training: bool | None) -> Any:
        """Sum the weighted subwords of every word. A subword's id may lie in another language's table."""
        if not has_subwords:
            return self._embed_ids(language, tokens, training)
        table_indices, ids = tokens[..., 0] // FOREIGN_ROW_STRIDE, tokens[..., 0] % FOREIGN_ROW_STRIDE
        weights, vectors = ops.cast(tokens[..., 1], "float32") / WEIGHT_SCALE, 0
        for table_index, table_language in enumerate(self.languages, 1):
            if self.embeddings[table_language].output_dim == self.embeddings[language].output_dim:
                is_in_table = ops.equal(table_indices, 0 if table_language == language else table_index)
                subwords = self._embed_ids(table_language, ops.where(is_in_table, ids, 0), training)
                vectors += ops.sum(subwords * ops.where(is_in_table, weights, 0.0)[..., None], axis=-2)
        return vectors

    def _get_input_matrix(self, language: str) -> Any:
        """Return the matrix that maps the result of `_embed_words` to grounded vectors, or None for the identity."""
        if self.has_custom_alignment:
            return None
        matrix = self.alignment.get_matrix(self.embeddings[language].output_dim)
        if not self.visual_width:
            return matrix
        identity = ops.pad(ops.eye(self.visual_width, dtype=matrix.dtype), [(0, 0), (self.grounded_width, 0)])
        return ops.concatenate([ops.pad(matrix, [(0, 0), (0, self.visual_width)]), identity], axis=0)

    def _uses_packing(self, language: str) -> bool:
        """Return whether padding, which is most of a batch, is removed before the embedding lookup."""
        return isinstance(self.encoders[language], MeanCaptionEncoder) and not FIXED_SHAPES

    def _encode_captions(self, language: str, tokens: Any, training: bool | None) -> Any:
        encoder, matrix = self.encoders[language], self._get_input_matrix(language)
        mask, has_subwords = _compute_word_mask(tokens), len(tokens.shape) > 2
        if not self._uses_packing(language):
            vectors = self._embed_words(language, tokens, has_subwords, training)
            token_ids = None if has_subwords or self.has_custom_alignment else tokens  # dropout makes equal ids differ
            return encoder(vectors, alignment=matrix, token_ids=token_ids, mask=mask, training=training)
        batch_size, length, *subword_shape = ops.shape(tokens)
        indices = ops.nonzero(ops.reshape(mask, (-1,)))[0]
        words = ops.take(ops.reshape(tokens, (-1, *subword_shape)), indices, axis=0)
        sum_by_caption = partial(ops.segment_sum, segment_ids=indices // length, num_segments=batch_size)
        return encoder.encode_words(self._embed_words(language, words, has_subwords, training), matrix, sum_by_caption)

    def call(self, inputs: Mapping[str, Any], training: bool | None = None) -> dict[str, Any]:
        languages = [key for key in inputs if key != IMAGE_INDICES]
        self._input_language_count = len(languages)  # the alignment's regularizer reads it in the same trace
        return {language: self._encode_captions(language, inputs[language], training) for language in languages}

    def compute_output_spec(self, inputs: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        shapes = {key: (tokens.shape[0], self.image_width) for key, tokens in inputs.items() if key != IMAGE_INDICES}
        return {language: keras.KerasTensor(shape, self.compute_dtype) for language, shape in shapes.items()}

    def _get_losses(self, languages: Any) -> dict[str, Any]:
        """Return the loss of every language that has one: the compiled loss, or else that of `objective`."""
        loss = self.loss
        if loss is None and self.objective == "mse":
            loss = keras.losses.MeanSquaredError(reduction="mean_with_sample_weight")
        elif loss is None:
            loss = ContrastiveLoss(self.temperature)
        identifiers = {language: _select_language(loss, language, languages) for language in languages}
        return {
            language: get_loss(identifier) for language, identifier in identifiers.items() if identifier is not None
        }

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        # Keras's compiled loss is not called, because it would not report a language's mean over its captions.
        losses, total = self._get_losses(y_pred), sum(ops.sum(ops.cast(penalty, "float32")) for penalty in self.losses)
        loss_weights = None if self.loss is None else self._compile_loss._user_loss_weights
        outputs = {language: ops.cast(y_pred[language], "float32") for language in losses}
        masks = {language: ops.cast(ops.any(_compute_word_mask(x[language]), axis=1), "float32") for language in losses}
        image_indices, weights = x.get(IMAGE_INDICES), {}
        for language, loss in losses.items():
            targets = ops.cast(_select_language(y, language, y_pred), "float32")
            weights[language] = _select_language(sample_weight, language, y_pred)
            if isinstance(loss, ContrastiveLoss) and image_indices is None:
                image_indices = find_image_indices(targets)
            if self.loss is None and self.objective == "contrastive":
                targets -= self.image_mean
            mask = masks[language]
            value = compute_masked_loss(loss, targets, outputs[language], mask, weights[language], image_indices)
            # Not in `compute_metrics`, where JAX's `fit` has detached the weights.
            self.language_losses[language].update_state(value, sample_weight=ops.sum(mask))
            factor = _select_language(loss_weights, language, y_pred)
            total += value if factor is None else factor * value
        contrastive = [language for language, loss in losses.items() if isinstance(loss, ContrastiveLoss)]
        for first, second in combinations(contrastive, 2) if self.cross_lingual else ():
            arguments = outputs[second], outputs[first], masks[first] * masks[second], weights[first], image_indices
            total += self.cross_lingual * compute_masked_loss(losses[first], *arguments)
        return total

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        absent_names = {f"loss_{language}" for language in set(self.languages) - set(self._get_losses(y_pred))}
        targets = {language: _select_language(y, language, y_pred) for language in y_pred}
        results = super().compute_metrics(x, targets, y_pred, sample_weight)
        return {name: value for name, value in results.items() if name not in absent_names}

    def fit(self, *args: Any, callbacks: Any = None, **kwargs: Any) -> Any:
        """Fit as any Keras model does. Callbacks minimize `loss_{language}`, whose direction Keras cannot infer."""
        loss_names = [f"{prefix}loss_{language}" for prefix in ("", "val_") for language in self.languages]
        for callback in keras.tree.flatten(getattr(callbacks, "callbacks", callbacks)):
            if getattr(callback, "mode", None) == "auto" and getattr(callback, "monitor", None) in loss_names:
                callback.mode = "min"
        return super().fit(*args, callbacks=callbacks, **kwargs)

    def get_encoder_arguments(self) -> dict[str, Any]:
        """Return every language's encoder as the argument `encoder` takes it: a name, or a user's layer."""
        names = {encoder_class: name for name, encoder_class in BUILTIN_ENCODERS.items()}
        return {language: names.get(type(encoder)) or encoder.layer for language, encoder in self.encoders.items()}

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        parameters = inspect.signature(GroundingModel.__init__).parameters
        return {name: value for name, value in vars(self).items() if name in parameters} | {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "tables": {name: [layer.input_dim - 1, layer.output_dim] for name, layer in self.embeddings.items()},
            "encoder": serialize(self.get_encoder_arguments()),
            "alignment": serialize(self.alignment) if self.has_custom_alignment else None,
            "encoder_pulls": dict(self.encoder_pulls),
            "learned_looks": {language: table.learned for language, table in self.looks.items()},
        }

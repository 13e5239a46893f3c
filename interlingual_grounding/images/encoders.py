"""The frozen networks that compute image features. Keras is imported when one first runs."""

import io
import os
import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL.Image import Image, Resampling

from ..errors import InputError
from ..files import compute_digest
from ..immutable import Array
from .decoding import resize_image

_IMAGENET_NORMALIZATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and standard deviation per channel
_SIGNED_NORMALIZATION = (0.5,) * 3, (0.5,) * 3  # scales pixels to [-1, 1]
_BATCH_SIZE = 8  # a smaller batch is padded, so that an image's features do not depend on its batch
_model_lock = threading.Lock()  # Keras builds and traces a model at its first call, which is not thread-safe
_CUSTOM_PREFIX = "keras-"  # of the name of a user's model


def _pool_outputs(outputs: Any) -> Array:
    """Reduce a feature map to its mean, and a token sequence to its class token followed by the other tokens' mean."""
    if not isinstance(outputs, np.ndarray) or not 2 <= outputs.ndim <= 4:
        raise InputError(
            "`image_encoder` must return one tensor of shape (batch, features), (batch, tokens, features) or "
            f"(batch, height, width, features). Received: {getattr(outputs, 'shape', type(outputs).__name__)}."
        )
    features: Array = outputs.astype(np.float32)
    if features.ndim == 3:
        return np.concatenate([features[:, 0], features[:, 1:].mean(axis=1)], axis=1)
    return features.mean(axis=(1, 2)) if features.ndim == 4 else features


@dataclass(frozen=True)
class ImageEncoder:
    """An image network. Images are resized to `size` without cropping, since a caption may describe any region."""

    name: str
    preset: str  # identifies the weights. The repr is the feature cache's key, so no field can be renamed
    size: int = 224
    normalization: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # None: pixels stay in [0, 255]
    resample: Resampling = Resampling.BICUBIC
    custom_model: Any = field(default=None, repr=False, compare=False)

    @cached_property
    def _model(self) -> Any:
        from .inception import load_inception_v3
        from .vision_transformers import load_dinov2, load_siglip

        if self.custom_model is not None:
            return self.custom_model
        if self.name == "siglip2_base":
            return load_siglip(self.preset)
        if self.name == "inception_v3":
            return load_inception_v3()
        return load_dinov2(self.preset.removeprefix("hf://"), self.size)

    def to_file_bytes(self, image: Image) -> bytes:
        """Encode the network's input pixels as a lossless file, whose features are cached like those of any file."""
        file = io.BytesIO()
        resize_image(image, self.size, self.resample).save(file, "BMP")
        return file.getvalue()

    def __call__(self, images: list[Array]) -> Array:
        """Compute float16 features of shape `(len(images), feature_dim)` from pixels in [0, 255]."""
        outputs = []
        for start in range(0, len(images), _BATCH_SIZE):
            pixels = np.array(images[start : start + _BATCH_SIZE], np.float32)
            if self.normalization:
                mean, deviation = 255 * np.array(self.normalization, np.float32)
                pixels = (pixels - mean) / deviation
            padded = np.pad(pixels, [(0, _BATCH_SIZE - len(pixels)), (0, 0), (0, 0), (0, 0)])
            with _model_lock:
                outputs.append(_pool_outputs(self._model.predict_on_batch(padded))[: len(pixels)])
        features = np.concatenate(outputs)
        if not (np.abs(features) <= np.finfo(np.float16).max).all():
            raise InputError(f"The image encoder {self.name} returned features that are NaN or too large for float16.")
        return features.astype(np.float16)


BUILTIN_ENCODERS = {
    "siglip2_base": ImageEncoder(
        "siglip2_base", "google/siglip2-base-patch16-224", 224, _SIGNED_NORMALIZATION, Resampling.BILINEAR
    ),
    "inception_v3": ImageEncoder("inception_v3", "timm, in bfloat16", 299, _SIGNED_NORMALIZATION, Resampling.BILINEAR),
    "dinov2_small": ImageEncoder("dinov2_small", "hf://facebook/dinov2-small", 224, _IMAGENET_NORMALIZATION),
}


def is_custom_encoder(encoder: Any) -> bool:
    """Return whether an `image_encoder` argument is a Keras model or the path of one, and not a name."""
    return encoder.endswith(".keras") if isinstance(encoder, str) else encoder is not None


def _load_keras_model(source: Any) -> Any:
    from .. import modeling  # noqa: F401  (imports Keras quietly)

    import keras  # isort: skip

    if isinstance(source, keras.Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"`image_encoder` must be a name, a keras.Model or a path. Received: {type(source).__name__}.")
    try:
        return keras.saving.load_model(os.path.abspath(os.path.expanduser(source)), compile=False)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise InputError(f"Cannot load the image encoder {source}: {str(error).partition('\n')[0]}") from None


def _wrap_keras_model(source: Any) -> ImageEncoder:
    """Wrap a user's model. It is named by a hash of its weights, and cached by a hash of its outputs too."""
    model = _load_keras_model(source)
    shape = getattr(model, "input_shape", (None, None, None, 3))
    if not isinstance(shape, tuple) or len(shape) != 4 or shape[1] != shape[2] or shape[3] != 3:
        raise InputError(f"`image_encoder` must take pixels of shape (batch, size, size, 3). Received: {shape}.")
    encoder = ImageEncoder("custom", "", shape[1] or ImageEncoder.size, custom_model=model)
    # The probe builds the model, and tells models apart that have equal weights but different preprocessing.
    probe_features = encoder([np.random.default_rng(0).integers(0, 256, (encoder.size, encoder.size, 3))])
    name = _CUSTOM_PREFIX + compute_digest(*model.get_weights())
    return replace(encoder, name=name, preset=compute_digest(probe_features))


def get_image_encoder(encoder: Any, recorded_name: str | None = None) -> ImageEncoder:
    """Resolve an `image_encoder` argument.

    Args:
        encoder: A built-in encoder's name, a `keras.Model`, the path of a `.keras` file, or an `ImageEncoder`.
        recorded_name: The encoder that a trained model expects. If this is a feature column's name or a Hub address,
            a Keras model cannot be checked against it, and is given that name.
    """
    if is_custom_encoder(encoder):
        resolved = encoder if isinstance(encoder, ImageEncoder) else _wrap_keras_model(encoder)
    elif encoder in BUILTIN_ENCODERS:
        resolved = BUILTIN_ENCODERS[encoder]
    else:
        raise InputError(
            f"The image encoder {encoder!r} is not built in: choose from {', '.join(BUILTIN_ENCODERS)}, or "
            "pass its Keras model or .keras file as `image_encoder`, or use its features."
        )
    if recorded_name is None or recorded_name == resolved.name:
        return resolved
    if recorded_name in BUILTIN_ENCODERS or recorded_name.startswith(_CUSTOM_PREFIX):
        raise InputError(
            f"`image_encoder` must be the one that the model was trained with. Expected: {recorded_name}. "
            f"Received: {resolved.name}."
        )
    return replace(resolved, name=recorded_name) if resolved.custom_model is not None else resolved

"""`load_model`, in a module that can be imported without Keras."""

from typing import Any

from ..files import StrPath
from .grounded_vectors import load
from .loading import DEFAULT_MODEL, get_public_name


def load_model(source: StrPath = DEFAULT_MODEL, *, encoder: Any = None, alignment: Any = None, **options: Any) -> Any:
    """Open a model for use in Keras. Standard Keras layers are rebuilt from the saved config.

    Args:
        source: A preset, a directory or a Hub id.
        encoder: For a model whose encoder has classes that you wrote, that layer, or a dict of layers by language. Its
            config must equal the saved one, and it gets the saved weights.
        alignment: The same for the alignment.
        options: The other arguments of `load`.

    Returns:
        The `keras.Model`, with `tokenize`, `to_vectors`, `save_pretrained` and `push_to_hub`.
    """
    vectors = load(source, **options)
    from .keras_model import PretrainedModel

    return PretrainedModel.from_vectors(vectors, get_public_name(source), encoder, alignment)

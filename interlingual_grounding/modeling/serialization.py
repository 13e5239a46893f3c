"""Copy, record, compare and restore the Keras objects that users pass: layers, losses and optimizers."""

import json
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

import keras

from ..errors import InputError

# Keys whose values differ between two instances of the same layer, without any effect on its outputs.
_IGNORED_KEYS = {"name", "module", "shared_object_id", "build_config", "build_input_shape", "compile_config"}
# Classes that call a function or open a file that their config names. A saved model must not trigger either.
_CODE_CLASSES = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_SUMMARY_KEYS = ("units", "activation", "rate", "num_heads", "learning_rate", "temperature")  # shown on the card


def clone_layer(layer: Any, argument: str) -> Any:
    """Create a layer with the config of `layer`, which may be serialized. `argument` names it in errors."""
    if isinstance(layer, dict):
        return keras.saving.deserialize_keras_object(layer)
    if not isinstance(layer, keras.layers.Layer):
        raise InputError(f"`{argument}` must be a Keras layer. Received: {layer!r}.")
    classes = {type(sublayer).__name__: type(sublayer) for sublayer in layer._flatten_layers()}
    try:
        with keras.saving.custom_object_scope(classes):  # so that the user's classes need no registration
            return type(layer).from_config(layer.get_config())
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"`{argument}` cannot be copied through its `get_config()`: {error}") from None


def copy_weights(source: Any, clone: Any, argument: str) -> None:
    """Copy the weights of `source`, if it is a built layer, to its built `clone`."""
    if not getattr(source, "built", False):
        return
    expected, received = ([tuple(weight.shape) for weight in layer.weights] for layer in (clone, source))
    if expected != received:
        raise InputError(f"`{argument}` was built for another input. Expected: {expected}. Received: {received}.")
    clone.set_weights(source.get_weights())


def serialize_object(value: Any) -> dict[str, Any]:
    """Return the config of a Keras object as JSON values, or only the name of a function. It contains no code."""
    if isinstance(value, Mapping):  # by language
        return {language: serialize_object(item) for language, item in value.items()}
    if not hasattr(value, "get_config"):
        name = value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
        return {"class_name": name, "config": {}}

    def remove_bytecode(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"config": {}} if entry.get("class_name") == "__lambda__" else entry

    text = json.dumps(keras.saving.serialize_keras_object(value), default=lambda item: type(item).__name__)
    return dict(json.loads(text, object_hook=remove_bytecode))


def _iterate_leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the path and the value of every scalar in a nested config, and the length of every list."""
    if isinstance(value, list):
        value = {"length": len(value), **dict(enumerate(value))}
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iterate_leaves(child, (*path, key))
    else:
        yield path, value


def flatten_config(config: dict[str, Any]) -> dict[str, Any]:
    """Map dotted paths to the values in `config`, without the names that Keras numbers anew for every instance."""
    leaves = list(_iterate_leaves(config))
    names = list(dict.fromkeys(value for path, value in leaves if path[-1] == "name"))
    return {
        # A functional model refers to its layers by name, inside lists.
        ".".join(map(str, path)): names.index(value) if isinstance(path[-1], int) and value in names else value
        for path, value in leaves
        if _IGNORED_KEYS.isdisjoint(path)
    }


def check_same_config(recorded: Any, received: Any, argument: str) -> None:
    """Raise an `InputError` if two layer configs differ. Keys that only one Keras release writes are skipped."""
    if recorded == received:
        return
    received_values = flatten_config(received)
    for path, expected in flatten_config(recorded).items():
        if received_values.get(path, expected) != expected and not path.endswith(".trainable"):
            raise InputError(
                f"`{argument}` differs in `{path.removeprefix('config.')}` from the layer that the model was trained "
                f"with. Expected: {expected!r}. Received: {received_values[path]!r}."
            )


def deserialize_layer(config: dict[str, Any] | None, argument: str) -> Any:
    """Create the layer that a saved model records, from classes that Keras has or that the user has registered."""
    advice = f"This model needs the Keras layer that it was trained with. Pass it to `load_model` as `{argument}=`."
    class_names = {value for path, value in _iterate_leaves(config or {}) if path[-1] == "class_name"}
    if not class_names or class_names & _CODE_CLASSES:
        raise InputError(advice)
    try:
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except Exception as error:  # a layer's constructor can raise anything for a damaged config
        raise InputError(advice) from error


def summarize_config(config: Any) -> str:
    """Format a serialized Keras object in one line, as in "Sequential(GRU(units=64, activation=tanh))"."""
    if not isinstance(config, dict):
        return f"{config:g}" if isinstance(config, float) else str(config)
    if "class_name" not in config:  # by language
        return "; ".join(f"{language}: {summarize_config(item)}" for language, item in config.items())
    settings = config["config"]
    if not isinstance(settings, dict):  # a function, whose config is its name
        return str(settings)
    keywords = [f"{key}={summarize_config(settings[key])}" for key in _SUMMARY_KEYS if settings.get(key) is not None]
    sublayers = [layer for layer in settings.get("layers", ()) if layer["class_name"] != "InputLayer"]
    arguments = [*keywords, *map(summarize_config, sublayers)]
    return config["class_name"] + (f"({', '.join(arguments)})" if arguments else "")


@keras.saving.register_keras_serializable("interlingual_grounding", "PretrainedModel")
class _LazyPretrainedModel(keras.Model):
    """Lets Keras open a `.keras` file of `load_model`'s result as soon as this package has been imported.

    Keras resolves a class by its registered name, and imports modules only for its own packages. The real class depends
    on this package, so this one registers the name, and imports the real class when a file needs it.
    """

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return resolve_name("interlingual_grounding.pretrained.keras_model:PretrainedModel").from_config(config)

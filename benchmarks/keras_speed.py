"""An epoch of the default recipe, and `to_keras_encoder` as a served SavedModel, against stock Keras layers."""

import tempfile
from collections.abc import Iterator
from itertools import batched, combinations
from typing import Any
from unittest import mock

import numpy as np
from encoder_speed import read_captions
from timing import print_row, run_in_subprocess, time_job
from train_speed import print_losses

SERVED_BATCH_SIZE, SERVED_CAPTION_COUNT = 256, 10_240


def _create_job(dataset: str) -> Any:
    """Return what `train` would fit, for all three languages."""
    from interlingual_grounding.trainer import training
    from interlingual_grounding.trainer.devices import Cluster

    with mock.patch.object(training, "_run_training", lambda arguments, *_: training.create_job(arguments, Cluster())):
        return training.train(dataset, output="unused", image_features="siglip2_base", verbose=0)


def _create_stock_model(job: Any, source: Any) -> Any:
    """Write the default recipe as a Keras user would, with the weights of the package's model `source`."""
    import keras
    from keras import layers, ops

    config, weights = job.state.config, source.get_arrays()

    def create_dense(kernel: Any, bias: Any = None, penalty: float = 0, **options: Any) -> Any:
        def create_regularizer(initial: Any) -> Any:
            return (lambda weight: penalty * ops.sum(ops.square(weight - initial))) if penalty else None

        regularizers = {"kernel_regularizer": create_regularizer(kernel), "bias_regularizer": create_regularizer(bias)}
        layer = layers.Dense(kernel.shape[1], use_bias=bias is not None, **regularizers, **options)
        layer.build((None, len(kernel)))
        layer.set_weights([kernel] if bias is None else [kernel, bias])
        return layer

    def create_embedding(table: Any, **options: Any) -> Any:
        return layers.Embedding(*table.shape, weights=table, **{"trainable": False} | options)

    penalty = config.pull * len(job.captions) / np.square(weights["alignment"]).sum()
    alignment, inputs, outputs = create_dense(weights["alignment"], penalty=penalty), {}, {}
    for language in job.captions:
        ids, visual = keras.Input((None,), dtype="int32", name=language), source.looks[language]
        delta_ids = ops.take(visual.delta_indices.numpy().astype(np.int32), ids)
        regularizer = keras.regularizers.L2(config.look_pull * float(visual.speed.numpy()) ** 2)
        deltas = create_embedding(visual.unscaled_deltas.numpy(), trainable=True, embeddings_regularizer=regularizer)
        scales = ops.expand_dims(ops.take(visual.delta_scales.numpy(), delta_ids), -1)
        vectors = create_embedding(visual.initial_embeddings.numpy())(ids) + scales * deltas(delta_ids)
        vectors *= config.visual_weight * ops.rsqrt(ops.maximum(ops.sum(ops.square(vectors), -1, keepdims=True), 1.0))
        text = create_embedding(source.embeddings[language].get_weights()[0])(ids)
        words, mask = ops.concatenate([alignment(text), vectors], -1), ops.expand_dims(ops.cast(ids > 0, "float32"), -1)
        gates = create_dense(weights[f"{language}.gate"], activation="sigmoid")(words) * mask
        projection = create_dense(weights[f"{language}.kernel"], weights[f"{language}.bias"], config.encoder_pull)
        inputs[language] = ids
        outputs[language] = projection(ops.sum(words * gates, 1) / ops.maximum(ops.sum(gates, 1), 1e-6))

    class ContrastiveModel(keras.Model):
        def compute_loss(self, x: Any = None, y: Any = None, y_pred: Any = None, *_: Any, **__: Any) -> Any:
            features, image_indices = y
            is_excluded = ops.equal(image_indices[:, None], image_indices) & ~ops.eye(
                ops.shape(features)[0], dtype=bool
            )

            def compute_info_nce(first: Any, second: Any) -> Any:
                logits = ops.normalize(first) @ ops.transpose(ops.normalize(second)) / config.temperature
                logits = ops.where(is_excluded, -1e9, logits)
                return ops.mean((ops.logsumexp(logits, 0) + ops.logsumexp(logits, 1)) / 2 - ops.diagonal(logits))

            loss = sum(compute_info_nce(vectors, features - weights["image_mean"]) for vectors in y_pred.values())
            pairs = combinations(y_pred.values(), 2)
            return loss + config.cross_lingual * sum(compute_info_nce(*pair) for pair in pairs) + sum(self.losses)

    model = ContrastiveModel(inputs, outputs)
    model.compile(keras.optimizers.Nadam(job.arguments.recipe.learning_rate))
    return model


def time_default_epoch(library: str, dataset: str) -> tuple[float, float]:
    """Time the second epoch of `fit`, which excludes tracing, over its full batches. Return its mean loss."""
    from interlingual_grounding.modeling.model import IMAGE_INDICES
    from interlingual_grounding.progress import set_verbosity
    from interlingual_grounding.trainer import fitting
    from interlingual_grounding.trainer.devices import Cluster, configure_allocator

    job = _create_job(dataset)
    with set_verbosity(0):
        (model, _), (batches, _) = fitting._build_model(job), fitting._create_datasets(job, Cluster())

    def generate_batches() -> Iterator[Any]:
        for index in range(len(batches) - 1):
            inputs, features = batches[index]
            if library == "package":
                yield inputs, features
            else:  # padded to the batch's longest caption
                targets = features, inputs.pop(IMAGE_INDICES)
                yield {language: ids[:, : (ids > 0).sum(1).max()] for language, ids in inputs.items()}, targets

    if library != "package":
        model = _create_stock_model(job, model)
    options = {"steps_per_epoch": len(batches) - 1, "verbose": 0, "shuffle": False}
    model.fit(generate_batches(), **options)
    if library == "package":
        configure_allocator()  # as `train` does after its first step
    seconds, history = time_job(lambda: model.fit(generate_batches(), **options))
    return seconds, history.history["loss"][0]


def compare_default_epochs(options: Any) -> None:
    results = (run_in_subprocess(time_default_epoch, library, options.dataset) for library in ("package", "keras"))
    print_losses("An epoch of the default recipe, en-de-ar", "stock Keras", *results)


def _create_stock_encoder(model: Any, language: str) -> Any:
    """Create `TextVectorization`, `Embedding` and pooling, for the weighted mean that is the text space."""
    import keras

    from interlingual_grounding.pretrained.sentence_encoding import compute_word_weights

    table = model.text[language]
    rows = {word.lower(): table.find_row(word.lower()) for word in table.words if word.isalpha()}
    rows = {word: row for word, row in rows.items() if row is not None}
    vectors = (table.vectors - model.centres[language]) * compute_word_weights(model, language)[:, None]
    vectors = np.pad(vectors[list(rows.values())], [(2, 0), (0, 0)])
    return keras.Sequential(
        [
            keras.Input((), dtype="string"),
            keras.layers.TextVectorization(vocabulary=list(rows)),
            keras.layers.Embedding(*vectors.shape, weights=vectors, mask_zero=True),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.UnitNormalization(),
        ]
    )


def time_serving(library: str, source: str, language: str, captions: list[str]) -> tuple[float, Any]:
    """Export an encoder, load the SavedModel, and time it on batches of captions."""
    import interlingual_grounding as ig
    import interlingual_grounding.modeling  # imports Keras without TensorFlow's start-up notices

    import tensorflow as tf  # isort: skip

    model, signature = ig.load(source), [tf.TensorSpec((None,), tf.string)]
    encoder = (
        model.to_keras_encoder(language, "text") if library == "package" else _create_stock_encoder(model, language)
    )
    with tempfile.TemporaryDirectory() as directory:
        encoder.export(directory, input_signature=signature, verbose=False)
        served = tf.saved_model.load(directory)
    batches = list(map(tf.constant, batched(captions, SERVED_BATCH_SIZE, strict=False)))
    served.serve(batches[0])
    return time_job(lambda: np.concatenate([served.serve(batch) for batch in batches]), 3)


def compare_serving(options: Any) -> None:
    for language, captions in read_captions(options).items():
        arguments = options.model, language, (captions := captions[:SERVED_CAPTION_COUNT])
        package, baseline = (run_in_subprocess(time_serving, library, *arguments) for library in ("package", "keras"))
        cosine = float(np.mean(np.sum(package.output * baseline.output, axis=1)))
        job, peer = (
            f"`to_keras_encoder`, served, {language}, {len(captions):,} captions",
            "`TextVectorization`, pooling",
        )
        print_row(job, peer, package, baseline, f"mean cosine {cosine:.2f}", cosine > 0.9)

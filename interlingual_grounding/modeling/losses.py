"""The contrastive loss, masked calls of any loss, and the regularizer that keeps weights near their initial values."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops


def _l2_normalize(vectors: Any) -> Any:
    return vectors * ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-12)


def find_image_indices(features: Any) -> Any:
    """Return the index of the first row that equals each row. Unlike a cosine, this is exact in TF32 and bfloat16."""
    return ops.argmax(ops.cast(ops.all(ops.equal(features[:, None], features[None]), axis=-1), "float32"), axis=1)


@keras.saving.register_keras_serializable("interlingual_grounding")
class ContrastiveLoss(keras.losses.Loss):
    """InfoNCE on cosines, in both directions, between targets and predictions of shape `(batch, features)`.

    A row's negatives are the other rows, except those with a sample weight of 0 and those of the same image. The call
    argument `image_indices` identifies every row's image. Without it, rows with equal targets are one image.

    Args:
        temperature: Raising it softens the loss, so that the hardest negatives count for less.
        reduction: As for any `keras.losses.Loss`.
        kwargs: As for any `keras.losses.Loss`.

    >>> round(float(ContrastiveLoss(temperature=1.0)(ops.eye(2), ops.eye(2))), 3)
    0.313
    """

    def __init__(self, temperature: float = 0.05, reduction: str = "mean_with_sample_weight", **kwargs: Any) -> None:
        super().__init__(reduction=reduction, **kwargs)
        self.temperature = temperature

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None, image_indices: Any = None) -> Any:
        # Keras applies sample weights after `call`, which is too late to exclude a row from the negatives.
        image_indices = find_image_indices(y_true) if image_indices is None else image_indices
        negative_mask = ops.cast(ops.not_equal(image_indices[:, None], image_indices[None]), self.dtype)
        if sample_weight is not None:
            row_mask = ops.cast(ops.not_equal(sample_weight, 0), self.dtype)
            negative_mask *= row_mask[:, None] * row_mask[None]
        return super().__call__((y_true, negative_mask), y_pred, sample_weight)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        targets, predictions, negative_mask = _l2_normalize(y_true[0]), _l2_normalize(y_pred), y_true[1]
        logits = ops.matmul(predictions, ops.transpose(targets)) / self.temperature
        pair_mask = negative_mask + ops.eye(ops.shape(logits)[0], dtype=self.dtype)
        # Cosines are at most 1, so the shifted exponential cannot overflow.
        odds = ops.exp(logits - 1 / self.temperature) * pair_mask
        log_sums = (ops.log(ops.sum(odds, axis=0)) + ops.log(ops.sum(odds, axis=1))) / 2
        return log_sums + (1 - ops.sum(predictions * targets, axis=-1)) / self.temperature

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "temperature": self.temperature}


class _FunctionLoss(keras.losses.Loss):
    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        super().__init__(name="function_loss")
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.function(y_true, y_pred)


def get_loss(identifier: Any) -> Any:
    """Return the `keras.losses.Loss` for anything that `compile` accepts as one loss."""
    loss = keras.losses.get(identifier)
    return loss if isinstance(loss, keras.losses.Loss) else _FunctionLoss(loss)


def compute_masked_loss(loss: Any, y_true: Any, y_pred: Any, mask: Any, sample_weight: Any, image_indices: Any) -> Any:
    """Call `loss` with `mask` as a factor of the sample weights. A mean is taken over the unmasked rows only."""
    weights = mask if sample_weight is None else mask * ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
    if loss.reduction in ("sum_over_batch_size", "mean"):
        weights = ops.divide_no_nan(weights, ops.mean(mask))
    options = {"image_indices": image_indices} if isinstance(loss, ContrastiveLoss) else {}
    return ops.cast(ops.sum(loss(y_true, y_pred, weights, **options)), "float32")


class DistancePenalty(keras.regularizers.Regularizer):
    """A weight's squared distance from `reference`, times `get_factor()`. Both may depend on other variables."""

    def __init__(self, get_factor: Callable[[], Any], reference: Any = 0.0) -> None:
        self.get_factor, self.reference = get_factor, reference

    def __call__(self, weight: Any) -> Any:
        return self.get_factor() * ops.sum(ops.square(ops.subtract(weight, self.reference)))

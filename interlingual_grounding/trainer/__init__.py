"""Recipes, training, resuming, fine-tuning and studies. Keras is imported after the inputs have been checked."""

from .recipes import RECIPES, Recipe
from .studies import study
from .training import train

__all__ = ["RECIPES", "Recipe", "study", "train"]

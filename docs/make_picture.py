"""Draw the README's picture: python docs/make_picture.py

A word's bar shows the softmax of its cosines to the color words, in the visual space.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import interlingual_grounding as ig

WORDS = {
    "en": ["lemon", "strawberry", "broccoli", "snow", "crow"],
    "de": ["Banane", "Tomate", "Frosch", "Milch", "Kohle"],
    "ar": ["ذهب", "دم", "عشب", "سماء", "شوكولاتة"],
}
COLORS = ["yellow", "orange", "red", "pink", "purple", "blue", "green", "brown", "gray", "black", "white"]
INVERSE_TEMPERATURE = 25  # of the softmax; a higher value gives the nearest color more of the bar

model = ig.load("en-de-ar")
figure, panels = plt.subplots(1, 3, figsize=(10, 2.7), layout="constrained")
color_vectors = model.visual["en"].embed(COLORS)
for panel, (language, words) in zip(panels, WORDS.items(), strict=True):
    weights = np.exp(INVERSE_TEMPERATURE * (model.visual[language].embed(words) @ color_vectors.T))
    for row, fractions in enumerate(weights / weights.sum(1, keepdims=True)):
        order = np.argsort(-fractions)
        offsets = np.cumsum(fractions[order]) - fractions[order]
        panel.barh(row, fractions[order], left=offsets, color=np.array(COLORS)[order], edgecolor="0.6", linewidth=0.4)
    panel.set(yticks=range(len(words)), yticklabels=words, xticks=[], xlim=(0, 1), ylim=(len(words) - 0.5, -0.5))
    panel.tick_params(length=0, labelsize=12)
    panel.spines[:].set_visible(False)
figure.suptitle("What words look like: each one's nearest colours in the visual space")
figure.savefig(Path(__file__).with_name("words.png"), dpi=110)

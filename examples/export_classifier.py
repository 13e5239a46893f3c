"""Train a classifier on English strings, and export it for English, German and Arabic.

python examples/export_classifier.py OUTPUT_DIRECTORY
"""

import sys

import keras
import numpy as np
import tensorflow as tf

import interlingual_grounding as ig

ANIMALS = ["the dog barks", "a cow grazes", "birds build nests", "a lion hunts zebras"]
FOOD = ["fresh bread and butter", "we cook soup", "a slice of cake", "rice with vegetables"]
TRANSPORT = ["the train is late", "she drives a truck", "a plane lands", "we ride the bus"]
texts, labels = ANIMALS + FOOD + TRANSPORT, np.arange(3).repeat(4)

keras.utils.set_random_seed(0)
encoder = ig.load("en-de-ar").to_keras_encoder()
head = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")
classifier = keras.Sequential([keras.Input((), dtype="string"), encoder, head])
classifier.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
classifier.fit(tf.constant(texts), labels, epochs=40, verbose=0)
classifier.export(sys.argv[1], verbose=False)

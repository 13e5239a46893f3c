"""A Keras classifier that is trained on English and applied to German."""

import numpy as np

import interlingual_grounding as ig

vectors = ig.load("en-de")
english_vectorizer, english_embedding = vectors["en"].to_keras()
german_vectorizer, german_embedding = vectors["de"].to_keras()

import keras  # noqa: E402  (after `to_keras`, which imports it without TensorFlow's start-up notices)

TOPICS = ("animals", "food", "transport")
ENGLISH = (
    ["the dog barks", "a cow grazes", "birds build nests", "a lion hunts zebras"],
    ["fresh bread and butter", "we cook soup", "a slice of cake", "rice with vegetables"],
    ["the train is late", "she drives a truck", "a plane lands", "we ride the bus"],
)
GERMAN = {"Das Pferd und die Ziege": "animals", "Nudeln mit Käse": "food", "Die Straßenbahn fährt ab": "transport"}

keras.utils.set_random_seed(0)
head = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")
classifier = keras.Sequential([english_embedding, keras.layers.GlobalAveragePooling1D(), head])
classifier.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
token_ids = english_vectorizer([text for texts in ENGLISH for text in texts])
classifier.fit(token_ids, np.arange(3).repeat(4), epochs=40, verbose=0)

# The two languages share one space, so only the embedding changes.
german_classifier = keras.Sequential([german_embedding, keras.layers.GlobalAveragePooling1D(), head])
predictions = german_classifier.predict(german_vectorizer(list(GERMAN)), verbose=0)
for (text, topic), prediction in zip(GERMAN.items(), predictions, strict=True):
    print(f"{text}: {TOPICS[prediction.argmax()]} (expected {topic})")

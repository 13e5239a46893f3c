"""Run the classifier that export_classifier.py wrote, with only TensorFlow installed.

python examples/serve_classifier.py MODEL_DIRECTORY
"""

import sys

import tensorflow as tf

TOPICS = ("animals", "food", "transport")
TOPICS_BY_TEXT = {
    "Das Pferd und die Ziege": "animals",
    "Nudeln mit Käse": "food",
    "Die Straßenbahn fährt ab": "transport",
    "حصان وقطة وأرنب": "animals",
    "خُبز مع الجبن": "food",
    "وصلت السيارة إلى المحطة": "transport",
}

classifier = tf.saved_model.load(sys.argv[1])
predictions = classifier.serve(tf.constant(list(TOPICS_BY_TEXT))).numpy()
for (text, topic), prediction in zip(TOPICS_BY_TEXT.items(), predictions, strict=True):
    print(f"{text}: {TOPICS[prediction.argmax()]} (expected {topic})")

"""python examples/add_spanish.py [WORDS]

Needs `pip install ".[distill]"`. No caption is used, and the other languages stay as they are.
"""

import sys

import interlingual_grounding as ig

size = int(sys.argv[1]) if sys.argv[1:] else 30_000
ig.add_language("en-de-ar", "es", size=size).save_pretrained("with-spanish")

vectors = ig.load("with-spanish")
print(vectors.translate("agua", "es", "de", topn=1))
print(vectors["es"].most_similar("agua", topn=3))
print(vectors.encode("un vaso de agua", "es") @ vectors.encode("a glass of water", "en"))

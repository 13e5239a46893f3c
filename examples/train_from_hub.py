"""Train on multilingual COCO from the Hub. Encoding its images takes hours on a CPU, and is done only once."""

import interlingual_grounding as ig

vectors = ig.train("romrawinjp/multilingual-coco", languages=["en", "de", "ar"], output="runs/coco")
losses = [epoch["validation_loss"] for epoch in vectors.info["history"]]
print(f"Training reduced the first epoch's validation loss by {1 - min(losses) / losses[0]:.0%}.")
print(vectors["en"].most_similar("dog", topn=3))

"""Load a preset and query its words."""

import interlingual_grounding as ig

vectors = ig.load("en-de-ar")
german = vectors["de"]

print(german.most_similar("Hund", topn=3))
print(vectors.translate("Hund", source="de", target="ar", topn=3))
print(german.match("Hundekorb").parts, german.embed(["Hund", "Hundekorb"]).shape)
print("grounded:", vectors["en"].similarity("snake", "rope"), "text:", vectors.text["en"].similarity("snake", "rope"))

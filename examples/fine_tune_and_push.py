"""python examples/fine_tune_and_push.py my_photos me/my-model

The directory contains images and a caption file, with a `file_name` column and one column per language.
"""

import sys

import interlingual_grounding as ig

image_directory, repo_id = sys.argv[1:]
fine_tuned = ig.train(image_directory, base="en-de-ar", output="runs/mine")
for entry in fine_tuned.info["before_after"]:
    print(entry)
fine_tuned.push_to_hub(repo_id)  # private, unless you pass private=False
print(ig.load(repo_id).languages)

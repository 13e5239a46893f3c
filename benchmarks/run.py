"""Print the table of docs/speed.md: every job against its fastest baseline."""

import argparse

import encoder_speed
import keras_speed
import train_speed
import vector_speed
from timing import print_header

JOBS = {
    "sentences": encoder_speed.compare_sentences,
    "image-queries": encoder_speed.compare_image_queries,
    "cold-start": vector_speed.compare_cold_starts,
    "queries": vector_speed.compare_queries,
    "translations": vector_speed.compare_translations,
    "files": vector_speed.compare_files,
    "worker": vector_speed.compare_workers,
    "pairs": vector_speed.compare_pairs,
    "features": encoder_speed.compare_features,
    "serving": keras_speed.compare_serving,
    "default-epoch": keras_speed.compare_default_epochs,
    "epoch": train_speed.compare_epochs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("dataset", help="a directory of Parquet files with the columns en, de, ar, inception_v3 and siglip2_base")
    add("image_directory", help="a directory with JPEG files")
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="the rows to measure")
    add("--model", default="en-de-ar", help="a preset or a directory with these three languages")
    add("--model2vec", help="a model2vec model on the Hub or in a directory, instead of one with random vectors")
    add("--captions", type=int, default=35_000, help="captions to encode per language")
    add("--queries", type=int, default=1000, help="words in a batch of queries or translations")
    add("--pairs", type=int, default=1_000_000, help="word pairs in a file")
    add("--words", type=int, default=341_000, help="words in the float table that is searched")
    add("--file-words", type=int, default=50_000, help="words in the table that is read and written")
    add("--photo-count", type=int, default=32, help="JPEG files to encode")
    add("--images", type=int, default=102, help="images in a training epoch; 102 fill two steps")
    add("--languages", nargs="+", default=["en"], help="the languages of that epoch")
    add("--gpu", action="store_true", help="time the epoch on a GPU under JAX, against cuDNN")
    options = parser.parse_args()
    print_header()
    for job in options.jobs:
        JOBS[job](options)

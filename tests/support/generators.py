"""Generate small inputs: word vectors, images, datasets in the Hub's layouts, and networks with random weights."""

import io
import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from safetensors.numpy import save

from interlingual_grounding import GroundedVectors, WordVectors
from interlingual_grounding.data.sources import create_demo_table
from interlingual_grounding.tokenization import split_words
from support.worker_processes import run_with_torch

LANGUAGES = ("en", "de", "ar")
COLOURS = {
    (220, 30, 30): ("red", "rot", "أحمر"),
    (30, 180, 30): ("green", "grün", "أخضر"),
    (30, 30, 220): ("blue", "blau", "أزرق"),
    (230, 230, 30): ("yellow", "gelb", "أصفر"),
}
CAPTION_NOUNS = ("photo", "Foto", "صورة")


def create_random_table(words, width=8, language="en", seed=0):
    return WordVectors(list(words), np.random.default_rng(seed).normal(size=(len(words), width)), language)


def create_caption_table(language, width=12):
    """Create random vectors for the words of the demo dataset and of the coloured images' captions."""
    index = LANGUAGES.index(language)
    text = " ".join(caption for captions in create_demo_table()[language].to_pylist() for caption in captions)
    words = [*split_words(text.lower()), *(names[index] for names in COLOURS.values()), CAPTION_NOUNS[index].lower()]
    return create_random_table(dict.fromkeys(words), width, language, index)


def create_small_model(seed=0, **info):
    text = {language: create_caption_table(language) for language in LANGUAGES}
    return GroundedVectors(text, np.random.default_rng(seed).normal(size=(12, 40)), info=info)


def encode_image(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def generate_coloured_images(count, seed=0):
    """Yield pairs of a noisy single-colour JPEG and its captions by language."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        colour, names = list(COLOURS.items())[i % len(COLOURS)]
        pixels = (colour + rng.normal(0, 12, 3) + rng.normal(0, 10, (24, 32, 3))).clip(0, 255).astype(np.uint8)
        captions = {language: f"{CAPTION_NOUNS[index]} {names[index]}" for index, language in enumerate(LANGUAGES)}
        yield encode_image(Image.fromarray(pixels)), captions


def write_image_directory(directory, count=24):
    directory.mkdir(parents=True)
    lines = ["file_name,en,de,ar"]
    for i, (image, captions) in enumerate(generate_coloured_images(count)):
        (directory / f"{i}.jpg").write_bytes(image)
        lines.append(",".join([f"{i}.jpg", *captions.values()]))
    (directory / "captions.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return directory


def encode_parquet(rows, row_group_size=None):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=row_group_size)
    return file.getvalue()


COCO_SHARDS = {"train": 3, "restval": 2, "val": 1, "test": 1}  # a shard has 8 images, in two row groups


def create_coco_files():
    """Mimic `romrawinjp/multilingual-coco`: four splits, lists of varying length, and Arabic in `train` alone."""
    files, images = {}, enumerate(generate_coloured_images(8 * sum(COCO_SHARDS.values()), seed=1))
    for split, shard_count in COCO_SHARDS.items():
        for shard in range(shard_count):
            rows = [
                {
                    "cocoid": i,
                    "filename": f"COCO_{i:012}.jpg",
                    "image": {"bytes": image, "path": f"COCO_{i:012}.jpg"},
                    "en": [captions["en"]] * (2 + i % 2),
                    "de": [captions["de"]] * (1 + i % 2),
                    "ar": [captions["ar"]] * (1 + i % 3) if split == "train" else [""],
                    "th": ["รูปถ่าย"],
                }
                for i, (image, captions) in islice(images, 8)
            ]
            files[f"data/{split}-{shard:05}-of-{shard_count:05}.parquet"] = encode_parquet(rows, row_group_size=4)
    patterns = [{"split": split, "path": f"data/{split}-*"} for split in COCO_SHARDS]
    card = json.dumps({"configs": [{"config_name": "default", "data_files": patterns}]})
    return files | {"README.md": f"---\n{card}\n---\n".encode()}


def create_xm3600_files():
    """Mimic `floschne/xm3600`: one split per language, all with the same images."""
    return {
        f"data/{language}-00000-of-00001.parquet": encode_parquet(
            [
                {
                    "image_id": f"im{i}",
                    "captions": [captions.get(language, "?")],
                    "image": {"bytes": image, "path": None},
                }
                for i, (image, captions) in enumerate(generate_coloured_images(20))
            ]
        )
        for language in (*LANGUAGES, "fi")
    }


def create_dinov2_files(hidden_size=16):
    """Create one layer of random weights in the layout of `facebook/dinov2-small`."""
    shapes = {
        "embeddings.cls_token": (1, 1, hidden_size),
        "embeddings.mask_token": (1, hidden_size),
        "embeddings.position_embeddings": (1, 26, hidden_size),
        "embeddings.patch_embeddings.projection.weight": (hidden_size, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (hidden_size,),
        **{f"encoder.layer.0.layer_scale{i}.lambda1": (hidden_size,) for i in (1, 2)},
    }
    attention = [f"attention.attention.{name}" for name in ("query", "key", "value")]
    for name in (*attention, "attention.output.dense", "mlp.fc1", "mlp.fc2"):
        shapes |= {
            f"encoder.layer.0.{name}.weight": (hidden_size, hidden_size),
            f"encoder.layer.0.{name}.bias": (hidden_size,),
        }
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    for name in ("layernorm", "encoder.layer.0.norm1", "encoder.layer.0.norm2"):
        weights |= {
            f"{name}.weight": np.ones(hidden_size, np.float32),
            f"{name}.bias": np.zeros(hidden_size, np.float32),
        }
    config = {"model_type": "dinov2", "image_size": 70, "patch_size": 14, "hidden_size": hidden_size, "mlp_ratio": 1}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "layerscale_value": 1.0, "use_swiglu_ffn": False}
    config |= {"hidden_dropout_prob": 0.0, "drop_path_rate": 0.0}
    return {"config.json": json.dumps(config).encode(), "model.safetensors": save(weights)}


def write_tiny_teacher(directory):
    """Save a sentence encoder over single letters, with random weights, from the PyTorch process."""
    script = """if True:
        import string, sys, torch, transformers
        torch.manual_seed(0)
        letters = string.ascii_lowercase
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *("##" + letter for letter in letters)]
        transformers.BertTokenizer({token: i for i, token in enumerate(tokens)}).save_pretrained(sys.argv[1])
        sizes = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=1)
        transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(sys.argv[1])
    """
    run_with_torch(script, directory)
    return directory

"""Read the captions that the presets learn from, and count their words and phrases."""

import gzip
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from interlingual_grounding.tokenization import split_words
from interlingual_grounding.tokenization.vocabulary import MAX_PHRASE_TOKENS

type CaptionGroups = dict[str, dict[str, list[str]]]  # image ID -> language -> captions


def read_captions(directory: Path) -> tuple[CaptionGroups, CaptionGroups]:
    """Read the captions of Crossmodal-3600 and of COCO, in the order of their files."""
    crossmodal: CaptionGroups = defaultdict(lambda: defaultdict(list))
    coco: CaptionGroups = defaultdict(lambda: defaultdict(list))
    for line in (directory / "xm3600-captions.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        image_id, language, caption = line.split("\t")
        crossmodal[image_id][language].append(caption)
    for line in gzip.decompress((directory / "coco-captions.tsv.gz").read_bytes()).decode().splitlines()[1:]:
        image_id, caption = line.split("\t")
        coco[image_id]["en"].append(caption)
    return crossmodal, coco


def list_captions(directory: Path, language: str) -> list[str]:
    """List all captions of a language. In English, they include Conceptual Captions', whose topics are broader."""
    groups = [group for source in read_captions(directory) for group in source.values()]
    captions = [caption for group in groups for caption in group.get(language, ())]
    if language == "en":
        captions += gzip.decompress((directory / "conceptual-captions.txt.gz").read_bytes()).decode().splitlines()
    return captions


def count_ngrams(captions: Iterable[str]) -> Counter[str]:
    """Count the captions that contain each lowercased word or phrase."""
    counts: Counter[str] = Counter()
    for caption in captions:
        words = split_words(caption.lower())
        spans = ((start, length) for length in range(1, MAX_PHRASE_TOKENS) for start in range(len(words) - length + 1))
        counts.update(dict.fromkeys((" ".join(words[start : start + length]) for start, length in spans), 1))
    return counts

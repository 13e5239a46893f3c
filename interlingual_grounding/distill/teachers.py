"""Run the teachers, sentence encoders and SigLIP 2's text tower, with a cache that makes distillation resumable."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..cache import BlobCache
from ..errors import InputError
from ..files import compute_digest, get_cache_directory
from ..immutable import Array
from ..progress import logger, track_progress
from ..tokenization import get_language_record
from ..vectors.linalg import FREQUENT_WORD_COUNT, l2_normalize
from .config import DistillConfig
from .spelling import Entry
from .vocabulary import WordList

DEFAULT_TEACHERS = ("sentence-transformers/LaBSE", "sentence-transformers/paraphrase-multilingual-mpnet-base-v2")
MISSING_EXTRA_MESSAGE = 'Teachers need the extra "distill": pip install ".[distill]"'
CHUNK_SIZE = 2000  # texts per cache transaction, and the most that an interrupted run loses
SENTENCE_BATCH_SIZE = 64  # texts per batch of a sentence encoder; the fastest for single words on a CPU
SENTENCE_MAX_TOKENS = 64  # longer inputs of a sentence encoder are truncated

SIGLIP_REPOSITORY = "google/siglip2-base-patch16-224"
SIGLIP_SEQUENCE_LENGTH = 64  # the tower pads every text to this length
SIGLIP_MAX_TOKENS = 32  # longer inputs are truncated
SIGLIP_TOKENS_PER_BATCH = 768  # determines the batch size for every text length
SIGLIP_TEMPLATE_TEXT_COUNT = 4  # texts per length over which the constant keys and values are averaged
# The padding positions with the largest gradient of the output. The last position is the output itself.
SIGLIP_ACTIVE_PADDING = (14, 21, 24, 34, 36, 42, 46, 50, 55, 60, 61, 63)


def encode_cached(cache_key: Any, texts: Sequence[str], encode: Callable[[list[str]], Array], label: str) -> Array:
    """Return the embeddings of `texts`, calling `encode` only on those that are not yet cached under `cache_key`."""
    with BlobCache(get_cache_directory("teachers") / f"{compute_digest(cache_key)}.sqlite", "embeddings") as cache:
        blobs = {text: cache.get(text.encode()) or b"" for text in texts}
        uncached_texts = [text for text, blob in blobs.items() if not blob]
        chunks = list(itertools.batched(uncached_texts, CHUNK_SIZE, strict=False))
        for index, chunk in enumerate(track_progress(chunks, label)):
            start_time = time.monotonic()
            blobs.update(zip(chunk, map(np.ndarray.tobytes, encode(list(chunk)).astype(np.float16)), strict=True))
            cache.put_many((text.encode(), blobs[text]) for text in chunk)
            if index == 1:  # the time of the first chunk includes loading the teacher
                minutes = (time.monotonic() - start_time) * (len(chunks) - 2) / 60
                logger.info(f"{label}: {len(uncached_texts):,} texts, about {minutes:.0f} more minutes.")
    data = b"".join(blobs[text] for text in texts)
    return np.frombuffer(data, np.float16).reshape(len(texts), -1).astype(np.float32)


@functools.lru_cache(maxsize=1)
def _load_sentence_encoder(teacher: str) -> Any:
    try:
        import transformers
        from sentence_transformers import SentenceTransformer

        from .acceleration import accelerate_model
    except ImportError as error:
        raise InputError(f"{MISSING_EXTRA_MESSAGE} ({error})") from None
    transformers.logging.disable_progress_bar()
    try:
        model = SentenceTransformer(teacher, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the teacher {teacher!r}: {error}") from None
    model.max_seq_length, model.default_prompt_name = SENTENCE_MAX_TOKENS, None  # the callers add the prompts
    accelerate_model(model, lambda: model.encode("a dog, ein Haus, هذا كتاب; 12 ideas", show_progress_bar=False))
    return model


def encode_texts(teacher: str, texts: Sequence[str], label: str = "") -> Array:
    """Encode `texts` as unit vectors with the sentence encoder `teacher`. `label` names them in progress messages."""

    def encode_chunk(chunk: list[str]) -> Array:
        model = _load_sentence_encoder(teacher)
        return l2_normalize(model.encode(chunk, batch_size=SENTENCE_BATCH_SIZE, show_progress_bar=False))

    # A teacher in a local directory can be retrained under the same name.
    modification_times = sorted(file.stat().st_mtime_ns for file in Path(teacher).rglob("*"))
    return encode_cached([teacher, modification_times], texts, encode_chunk, f"{teacher.rpartition('/')[2]}, {label}")


def center_embeddings(embeddings: Array) -> Array:
    """Subtract the mean of the most frequent words, and L2-normalize."""
    return l2_normalize(embeddings - embeddings[:FREQUENT_WORD_COUNT].mean(0))


def _fill_template(template: str, word: str) -> str:
    return template.replace("{word}", word).replace("{Word}", word[:1].upper() + word[1:])


@dataclass(frozen=True)
class TeacherEnsemble:
    """Multilingual sentence encoders. The first encodes every entry alone, and the others every lemma in a prompt."""

    names: tuple[str, ...] = DEFAULT_TEACHERS
    templates: tuple[str, ...] = ()  # the user's replacement for the language's prompts

    def _encode_words(self, teacher: str, words: Sequence[str], language: str) -> Array:
        if self.templates:
            batches = ([_fill_template(template, word) for word in words] for template in self.templates)
            centered = [center_embeddings(encode_texts(teacher, texts, language)) for texts in batches]
            return l2_normalize(np.sum(centered, axis=0))
        if teacher == self.names[0]:
            return center_embeddings(encode_texts(teacher, words, language))
        record = get_language_record(language)  # a prompt identifies the language, which a short word does not
        prompts = np.array([(word[0].isupper() and record.noun_prompt) or record.prompt for word in words])
        embeddings = encode_texts(teacher, list(map(_fill_template, prompts, words, strict=True)), language)
        for prompt in set(prompts):
            embeddings[prompts == prompt] = center_embeddings(embeddings[prompts == prompt])
        return embeddings

    def create_word_list(self, language: str, entries: Sequence[Entry], config: DistillConfig) -> WordList:
        embeddings = self._encode_words(self.names[0], [entry.word for entry in entries], language)
        return WordList(language, entries, embeddings, config)

    def encode_lemmas(self, words: WordList, limit: int | None = None) -> Array:
        """Concatenate all teachers' centered unit vectors of the `limit` most frequent lemmas."""
        embeddings = [self._encode_words(teacher, words.lemmas[:limit], words.language) for teacher in self.names[1:]]
        return np.hstack([words.lemma_embeddings[:limit], *embeddings])


@functools.cache
def _load_siglip() -> tuple[Any, Any]:
    try:
        import transformers

        from .acceleration import accelerate_model
    except ImportError as error:
        raise InputError(f"{MISSING_EXTRA_MESSAGE} ({error})") from None
    transformers.logging.set_verbosity_error()  # it would report the image tower's weights as unexpected
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(SIGLIP_REPOSITORY)
        tower = transformers.SiglipTextModel.from_pretrained(SIGLIP_REPOSITORY).eval()
    except OSError as error:
        raise InputError(f"Cannot load the teacher {SIGLIP_REPOSITORY!r}: {error}") from None
    samples = ["a photo of a sea lion.", "ein foto von gurke.", "صورة كتاب.", "two dogs run through the snow."]
    inputs = tokenizer(samples, padding="max_length", max_length=SIGLIP_SEQUENCE_LENGTH, return_tensors="pt")
    accelerate_model(tower, lambda: tower(input_ids=inputs["input_ids"]))
    return tokenizer, tower


def _run_text_tower(tower: Any, token_ids: Any, positions: list[int], kv_cache: Any = None) -> tuple[Any, list[Any]]:
    """Run the tower at `positions`, taking the keys and values of all other positions from `kv_cache`.

    Returns the output and, if `kv_cache` is None, a new one: every layer's keys and values, averaged over the batch.
    """
    import torch
    from torch.nn.functional import pad, scaled_dot_product_attention

    states = tower.embeddings(pad(token_ids, (0, SIGLIP_SEQUENCE_LENGTH - token_ids.shape[1])))[:, positions]
    new_kv_cache = []
    for index, layer in enumerate(tower.encoder.layers):
        attention, normalized = layer.self_attn, layer.layer_norm1(states)
        kv = torch.stack([attention.k_proj(normalized), attention.v_proj(normalized)])
        if kv_cache is None:
            new_kv_cache.append(kv.mean(1, keepdim=True))
        else:
            kv = kv_cache[index].repeat(1, len(token_ids), 1, 1).index_copy_(2, torch.tensor(positions), kv)
        if index == len(tower.encoder.layers) - 1:
            states, normalized = states[:, -1:], normalized[:, -1:]
        qkv = attention.q_proj(normalized), *kv
        heads = [tensor.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2) for tensor in qkv]
        states = states + attention.out_proj(scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        states = states + layer.mlp(layer.layer_norm2(states))
    return tower.head(tower.final_layer_norm(states[:, -1])), new_kv_cache


def encode_captions(captions: Sequence[str], label: str = "") -> Array:
    """Encode whole `captions` as unit vectors with SigLIP 2's text tower, at all positions."""

    def encode_chunk(texts: list[str]) -> Array:
        tokenizer, tower = _load_siglip()
        import torch  # after the loader, which reports a missing extra

        options = {"padding": "max_length", "truncation": True, "max_length": SIGLIP_SEQUENCE_LENGTH}
        token_ids = torch.tensor(tokenizer(texts, **options)["input_ids"])
        positions = list(range(SIGLIP_SEQUENCE_LENGTH))
        with torch.inference_mode():
            batches = token_ids.split(SIGLIP_TOKENS_PER_BATCH // SIGLIP_SEQUENCE_LENGTH)
            outputs = torch.cat([_run_text_tower(tower, batch, positions)[0] for batch in batches])
        return l2_normalize(outputs.float().cpu().numpy())

    texts = [caption.lower() for caption in captions]
    return encode_cached([SIGLIP_REPOSITORY], texts, encode_chunk, f"SigLIP 2, {label}")


def encode_in_image_space(words: Sequence[str], prompt: str, label: str = "") -> Array:
    """Encode `words` as unit vectors with SigLIP 2's text tower, in a `prompt` such as "a photo of a {word}.".

    The tower attends to its padding, which therefore cannot be removed. But the prompt's prefix and most padding
    positions barely depend on the word, so they are computed once, and a word runs at about a quarter of the positions.

    `SIGLIP_ACTIVE_PADDING` was measured for a word at the fifth token, where the centered outputs have a mean cosine
    of 0.98 with the exact ones. At the fourth token it is 0.87, and before that far lower.
    """
    kv_caches: dict[int, list[Any]] = {}  # by text length

    def encode_chunk(texts: list[str]) -> Array:
        tokenizer, tower = _load_siglip()
        import torch  # after the loader, which reports a missing extra

        prefix_length = len(tokenizer(prompt.partition("{word}")[0].strip(), add_special_tokens=False)["input_ids"])
        if prefix_length not in (3, 4):
            raise ValueError(f"`prompt` needs 3 or 4 tokens before the word. Received: {prefix_length} in {prompt!r}.")
        token_ids = tokenizer(texts, truncation=True, max_length=SIGLIP_MAX_TOKENS)["input_ids"]
        lengths, outputs = np.array([len(row) for row in token_ids]), []
        for length in np.unique(lengths).tolist():  # texts of equal length have the same active positions
            group = torch.tensor([row for row in token_ids if len(row) == length])
            positions = sorted({*range(prefix_length, length), *SIGLIP_ACTIVE_PADDING})
            with torch.inference_mode():
                if length not in kv_caches:
                    samples, all_positions = group[:SIGLIP_TEMPLATE_TEXT_COUNT], list(range(SIGLIP_SEQUENCE_LENGTH))
                    kv_caches[length] = _run_text_tower(tower, samples, all_positions)[1]
                for batch in group.split(SIGLIP_TOKENS_PER_BATCH // (length + 8)):
                    output, _ = _run_text_tower(tower, batch, positions, kv_caches[length])
                    outputs.append(torch.nn.functional.normalize(output.float()).cpu().numpy())
        return np.concatenate(outputs)[np.argsort(np.argsort(lengths, kind="stable"))]

    texts = [prompt.replace("{word}", word.lower()) for word in words]  # the tower was trained on lowercase text
    return encode_cached([SIGLIP_REPOSITORY, SIGLIP_ACTIVE_PADDING], texts, encode_chunk, f"SigLIP 2, {label}")

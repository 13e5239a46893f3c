"""`Tokenizer.split_text` and `Vocabulary.find_row` in TensorFlow's core operations, which any SavedModel server has.

Those operations have no Unicode normalization and no case folding. So the effect of both on each character, and on each
letter with its accents, is computed in Python and looked up in the graph.
"""

import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..tokenization import Vocabulary, clean_text, get_language_record, normalize_words
from ..tokenization.normalization import DAGGER_ALEF, DAGGER_ALEF_REWRITES, PUNCTUATION, TOKEN, get_rewrites
from ..tokenization.vocabulary import MAX_PHRASE_TOKENS

_SEPARATOR = "\n"  # white space is replaced first, so no text contains it
_ACCENTED_LETTER = r"\PM\pM+"
_NON_ASCII = r"[^\x00-\x7f]"
_PLAIN_CHUNK = "[A-Za-zÀ-ÖØ-öø-ÿ\u0621-\u063a\u0641-\u064a]*[.,]?"  # as most are: no rule changes its letters
_PART_LENGTHS = range(24, 4, -1)  # of the known prefixes and suffixes that can stand for an unknown word


@cache
def _build_replacements(language: str) -> list[dict[str, str]]:
    """Return the character replacements of three steps: composing accents, cleaning, and case folding."""
    characters = [  # the higher planes contain only ideographs
        character
        for character in map(chr, range(0x80, 0x20000))
        if unicodedata.category(character) not in ("Cn", "Co", "Cs") and character != DAGGER_ALEF
    ]
    steps = (
        ([unicodedata.normalize(form, character) for form in ("NFD", "NFC")] for character in characters),
        zip(characters, map(clean_text, characters), strict=True),
        zip(characters, normalize_words(characters, language), strict=True),
    )
    return [{old: new for old, new in pairs if old != new} for pairs in steps]


def _create_table(entries: Mapping[str, Any], default: Any) -> Any:
    entries = entries or {_SEPARATOR: default}  # a table cannot be empty
    initializer = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
    return tf.lookup.StaticHashTable(initializer, default)


def _replace_matches(texts: Any, pattern: str, table: Any) -> Any:
    """Replace each match of `pattern` that is a key of `table`."""
    chunks = tf.strings.split(tf.strings.regex_replace(texts, pattern, _SEPARATOR + r"\0" + _SEPARATOR), _SEPARATOR)
    replacements = table.lookup(chunks.values)
    values = tf.where(tf.equal(replacements, _SEPARATOR), chunks.values, replacements)
    return tf.strings.reduce_join(chunks.with_values(values), axis=1)


def _apply_rewrites(texts: Any, rewrites: Iterable[tuple[str, str]]) -> Any:
    for pattern, replacement in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def _replace_strings(texts: Any, replacements: Mapping[str, str]) -> Any:
    return _apply_rewrites(texts, ((rf"\Q{old}\E", new) for old, new in replacements.items()))


def _select_first_row(*candidates: Any) -> Any:
    """Select, for each token, the first of the candidate rows that is not -1."""
    rows = candidates[0]
    for fallback in candidates[1:]:
        rows = tf.where(rows < 0, fallback, rows)
    return rows


def _find_covered_tokens(lengths: Any) -> Any:
    """Given the length of the longest phrase at each token, mark the tokens that greedy matching absorbs."""

    def update_covered(is_covered: Any, _: Any) -> tuple[Any, Any]:
        active = tf.where(is_covered, 1, lengths)
        reaches = [tf.roll(active, shift, 0) > shift for shift in range(1, MAX_PHRASE_TOKENS)]
        return tf.reduce_any(reaches, axis=0), is_covered

    def has_changed(is_covered: Any, was_covered: Any) -> Any:
        return tf.reduce_any(is_covered != was_covered)

    return tf.while_loop(has_changed, update_covered, (lengths < 0, lengths >= 0))[0]


def _split_at_spaces(texts: Any) -> tuple[Any, Any]:
    """Split `(count,)` strings at ASCII white space. Return the substrings, and each one's source index."""
    indices, substrings, _ = tf.raw_ops.StringSplitV2(input=texts, sep="")
    return substrings, tf.cast(indices[:, 0], tf.int32)


class GraphWords(NamedTuple):
    """The words of a batch of texts, concatenated. A phrase is represented by its first token."""

    distinct_tokens: Any
    token_indices: Any  # of every word, into `distinct_tokens`
    rows: Any  # of every word, or -1
    text_indices: Any  # of every word, in ascending order

    def select_words(self, mask: Any) -> GraphWords:
        indices = tf.where(mask)[:, 0]
        return GraphWords(self.distinct_tokens, *(tf.gather(values, indices) for values in self[1:]))

    def compute_positions(self) -> Any:
        """Return every word's index within its text."""
        return tf.range(tf.size(self.rows)) - tf.searchsorted(self.text_indices, self.text_indices)


class _PhraseTrie(tf.Module):
    """A vocabulary's phrases as a trie over the ids of their tokens' normal forms. Id 0 is any other token."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        tokens = dict.fromkeys(token for phrase in vocabulary.phrase_rows for token in phrase)
        ids, edges, node_rows = dict(zip(tokens, count(1))), dict[int, int](), [-1]
        self._id_count = len(ids) + 1
        for phrase, row in vocabulary.phrase_rows.items():
            node = 0
            for token in phrase:
                if (node := edges.setdefault(node * self._id_count + ids[token], len(node_rows))) == len(node_rows):
                    node_rows.append(-1)
            node_rows[node] = row
        edges = edges or {0: -1}  # a table cannot be empty
        keys, nodes = (tf.constant(list(values), tf.int64) for values in (edges, edges.values()))
        self._edges = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, nodes), -1)
        self.ids_by_form = _create_table(ids, 0)
        # In these three, the first entry is for the index -1.
        self._node_rows = np.array([-1, *node_rows], np.int32)
        self.form_ids = np.array([0, *(ids.get(form, 0) for form in vocabulary.normal_forms)], np.int32)
        self.lemma_ids = None if vocabulary.lemmas is None else self.form_ids[np.append(0, vocabulary.lemmas + 1)]

    def _find_children(self, nodes: Any, token_ids: Any) -> Any:
        return self._edges.lookup(nodes * self._id_count + tf.cast(token_ids, tf.int64))

    def join_phrases(self, rows: Any, form_ids: Any, lemma_ids: Any) -> tuple[Any, Any]:
        """Return `rows` with the longest phrase at every token, and the mask of the tokens that phrases absorb."""
        nodes, lengths = self._find_children(0, form_ids), tf.ones_like(rows)
        for shift in range(1, MAX_PHRASE_TOKENS):
            children = self._find_children(nodes, tf.roll(tf.stack([form_ids, lemma_ids]), -shift, 1))
            form_rows, lemma_rows = tf.unstack(tf.gather(self._node_rows, children + 1))
            phrase_rows, nodes = _select_first_row(form_rows, lemma_rows), children[0]
            rows, lengths = _select_first_row(phrase_rows, rows), tf.where(phrase_rows < 0, lengths, shift + 1)
        return rows, _find_covered_tokens(lengths)


class GraphTokenizer(tf.Module):
    """Finds the rows of the words and phrases of texts in `vocabulary`. Every distinct string is processed once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._language = vocabulary.language
        with tf.init_scope():  # the tables outlive the graph that first needs them
            self._composed, self._cleaned, self._folded = (
                _create_table(replacements, _SEPARATOR) for replacements in _build_replacements(self._language)
            )
            self._exact_rows = _create_table(vocabulary.rows_by_word, -1)
            self._normal_rows = _create_table(vocabulary.rows_by_normal_form, -1)
            self._phrases = _PhraseTrie(vocabulary)

    def _separate_tokens(self, chunks: Any) -> Any:
        """Rewrite chunks as their tokens and punctuation marks, separated by spaces."""
        indices = tf.where(~tf.strings.regex_full_match(chunks, _PLAIN_CHUNK))
        texts = tf.strings.unicode_transcode(tf.gather_nd(chunks, indices), "UTF-8", "UTF-8")  # invalid bytes: U+FFFD
        texts = tf.strings.regex_replace(texts, r"[\s\v\x1c-\x1f\x{85}\pZ]", "  ")  # one for each neighbor's rewrite
        texts = _replace_matches(_replace_matches(texts, _ACCENTED_LETTER, self._composed), _NON_ASCII, self._cleaned)
        texts = _apply_rewrites(texts, (*DAGGER_ALEF_REWRITES, *get_rewrites(self._language)))
        texts = tf.strings.regex_replace(texts, f"({TOKEN}|{PUNCTUATION})|.", r" \1")
        return tf.tensor_scatter_nd_update(tf.strings.regex_replace(chunks, "[.,]", " ."), indices, texts)

    def _normalize_tokens(self, tokens: Any) -> tuple[Any, Any]:
        """Return the tokens in lower case, and their normal forms."""
        before_case = get_language_record(self._language).before_case
        lower_case = tf.strings.lower(_replace_strings(tokens, before_case), "utf-8")
        return lower_case, _replace_matches(lower_case, _NON_ASCII, self._folded)

    def find_rows(self, tokens: Any) -> tuple[Any, Any]:
        """Find the rows of `(tokens,)` strings, with -1 for an unknown one, and their ids in the phrase trie."""
        rows = self._exact_rows.lookup(tokens)
        indices, form_ids = tf.where(rows < 0), tf.gather(self._phrases.form_ids, rows + 1)
        lower_case, forms = self._normalize_tokens(tokens := tf.gather_nd(tokens, indices))
        is_upper_case = (tokens == tf.strings.upper(tokens, "utf-8")) & (tokens != lower_case)
        other_rows = _select_first_row(
            tf.where(is_upper_case, -1, self._exact_rows.lookup(lower_case)),
            self._normal_rows.lookup(forms),
            self._normal_rows.lookup(_replace_strings(forms, get_language_record(self._language).transliterations)),
        )
        form_ids = tf.tensor_scatter_nd_update(form_ids, indices, self._phrases.ids_by_form.lookup(forms))
        return tf.tensor_scatter_nd_update(rows, indices, other_rows), form_ids

    def find_part_rows(self, tokens: Any) -> Any:
        """Find the `(2, tokens)` longest known prefixes and suffixes, which approximate composition."""
        forms = self._normalize_tokens(tokens)[1]
        part_lengths = np.array(_PART_LENGTHS, np.int32)[:, None]
        starts = tf.maximum(tf.strings.length(forms, unit="UTF8_CHAR") - part_lengths, 0)
        starts = tf.concat([tf.zeros_like(starts), starts], axis=0)
        forms = tf.broadcast_to(forms, tf.shape(starts))
        lengths = tf.broadcast_to(np.tile(part_lengths, (2, 1)), tf.shape(starts))
        rows = self._normal_rows.lookup(tf.strings.substr(forms, starts, lengths, unit="UTF8_CHAR"))
        rows = tf.transpose(tf.reshape(rows, (2, len(part_lengths), tf.size(tokens))), (0, 2, 1))
        order = tf.where(rows < 0, len(part_lengths) - 1, tf.range(len(part_lengths)))
        return tf.gather(rows, tf.reduce_min(order, axis=2), batch_dims=2)

    def split_texts(self, texts: Any, join_phrases: bool) -> GraphWords:
        """Split `(batch,)` strings into words."""
        chunks, text_indices = _split_at_spaces(texts + " .")  # the mark ends a text's last phrase
        distinct_chunks, chunk_indices = tf.unique(chunks)
        tokens, token_chunks = _split_at_spaces(self._separate_tokens(distinct_chunks))
        distinct_tokens, token_indices = tf.unique(tokens)
        bounds = tf.searchsorted(token_chunks, tf.range(tf.size(distinct_chunks) + 1))
        [chunk_bounds], token_indices = tf.raw_ops.RaggedGather(
            params_nested_splits=[bounds],
            params_dense_values=token_indices,
            indices=chunk_indices,
            OUTPUT_RAGGED_RANK=1,
        )
        text_indices = tf.gather(text_indices, tf.searchsorted(chunk_bounds[1:], tf.range(chunk_bounds[-1]), "right"))
        is_word = tf.gather(tf.strings.regex_full_match(distinct_tokens, TOKEN), token_indices)
        rows, form_ids = (tf.gather(values, token_indices) for values in self.find_rows(distinct_tokens))
        if join_phrases:
            lemma_ids = form_ids if self._phrases.lemma_ids is None else tf.gather(self._phrases.lemma_ids, rows + 1)
            rows, is_absorbed = self._phrases.join_phrases(rows, form_ids, lemma_ids)
            is_word &= ~is_absorbed
        return GraphWords(distinct_tokens, token_indices, rows, text_indices).select_words(is_word)

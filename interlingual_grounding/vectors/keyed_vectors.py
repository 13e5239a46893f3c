"""One language's words and their vectors, behind gensim's interface."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..arguments import check_integer, convert_texts, is_scalar, require_text
from ..errors import InputError, UnknownWordError
from ..files import StrPath
from ..immutable import Array, ReadOnlyDict, freeze_array
from ..pickling import PublicCallable
from ..progress import format_word_list, logger
from ..tokenization import FOREIGN_ROW_STRIDE, Match, Tokenizer, Vocabulary, normalize_word
from ..tokenization.vocabulary import check_word_lengths
from .linalg import l2_normalize
from .matrices import DenseRows, ProjectedRows, Rows
from .neighbors import Ranking, create_neighbor_filter, find_neighbors, rank_by_scores
from .search import Index
from .tables import EmbeddingMetadata, WordTable, deserialize_table, serialize_table

Missing = Literal["error", "nan", "mean"]
Query = str | Array
_MATCH_BLOCK_SIZE = 256  # the parts of this many matches stay in the processor's cache


def _list_queries(queries: Any) -> list[Any]:
    """Convert None, one word, one vector or a list of them to a list."""
    is_vector = getattr(queries, "ndim", 0) == 1 and np.asarray(queries).dtype.kind in "fi"
    return [] if queries is None else [queries] if is_scalar(queries) or is_vector else list(queries)


def _convert_query(query: Any) -> Query:
    return require_text(query, "positive") if is_scalar(query) else query


def _convert_table(table: Any) -> DenseRows:
    """Copy a caller's array, so that later changes to it cannot disagree with the search index."""
    try:
        with np.errstate(over="ignore"):
            values = np.array(table, np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"`table` must be an array of numbers: {error}") from None
    if not np.isfinite(values).all():
        raise InputError("`table` contains values that are NaN or infinite.")
    return DenseRows(values)


class WordVectors:
    """Words, most frequent first, and a vector for each. Methods are named as in gensim's `KeyedVectors`.

    Args:
        words: The words, or a `Vocabulary` to share with other vectors.
        table: An array with a row for each word.
        language: The language code, which selects the spelling rules. A `Vocabulary` has its own.
        origin: The vectors' name, licence terms and other metadata.

    >>> vectors = WordVectors(["cat", "dog", "car"], np.array([[1, 0.1], [1, 0.2], [0, 1]]))
    >>> vectors.most_similar("Cat", topn=1)[0][0]
    'dog'
    """

    # A model's derived vectors are pickled as a call on that model, which is far smaller than their floats.
    reduction: tuple[Any, ...] | None = None
    # A model also sets the same view of its other languages, and a function that gives each word's visualness.
    linked_tables: Mapping[str, WordVectors] = ReadOnlyDict()
    get_visualness: Callable[[], Array] | None = None

    def __init__(
        self,
        words: Sequence[str] | Vocabulary,
        table: Array | Rows,
        language: str = "en",
        origin: EmbeddingMetadata | None = None,
    ) -> None:
        self.storage = table if isinstance(table, Rows) else _convert_table(table)
        if not isinstance(words, Vocabulary):
            words = Vocabulary(convert_texts(words, "words"), language)
            check_word_lengths(words.words)
        shape = table.shape if isinstance(table, Rows) else np.shape(table)
        if len(shape) != 2 or len(words) != shape[0] or not all(shape):
            raise InputError(f"{len(words)} words need a `table` with as many rows. Received: shape {shape}.")
        self.vocabulary = words
        self.origin = origin or EmbeddingMetadata()

    @classmethod
    def from_table(cls, table: WordTable) -> WordVectors:
        """Wrap a table without copying it.

        Args:
            table: The `table` of other vectors.

        Returns:
            Vectors without a search index yet, and without links to other languages.
        """
        return cls(table.vocabulary, table.rows, origin=table.origin)

    @property
    def table(self) -> WordTable:
        """The words, rows and metadata, without the search index."""
        return WordTable(self.vocabulary, self.storage, self.origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduction or (PublicCallable("WordVectors._from_saved_format"), serialize_table(self.table))

    @classmethod
    def _from_saved_format(cls, tensors: dict[str, Array], metadata: Any) -> WordVectors:
        """Unpickle a table. Pickles contain this method's name."""
        return cls.from_table(deserialize_table(tensors, metadata, Path("the pickle")))

    def project_rows(self, projection: Array, centre: Array | None = None) -> WordVectors:
        """Map the vectors linearly. They are computed on demand.

        Args:
            projection: A matrix with one row per dimension.
            centre: A vector to subtract first.

        Returns:
            The same words, with the vectors `(vectors - centre) @ projection`.
        """
        offset = None if centre is None or not centre.any() else np.asarray(centre, np.float32)
        origin = EmbeddingMetadata(
            name=self.origin.name, terms=self.origin.terms, caption_words=self.origin.caption_words
        )
        rows = ProjectedRows(self.storage, np.ascontiguousarray(projection, np.float32), offset)
        return WordVectors(self.vocabulary, rows, origin=origin)

    @property
    def language(self) -> str:
        """The language's code."""
        return self.vocabulary.language

    @property
    def words(self) -> list[str]:
        """All words, most frequent first."""
        return self.vocabulary.words

    index_to_key = words

    @property
    def key_to_index(self) -> dict[str, int]:
        """Each word's row, by its exact spelling."""
        return self.vocabulary.rows_by_word

    @property
    def vector_size(self) -> int:
        """The number of dimensions."""
        return self.storage.shape[1]

    @cached_property
    def _dense_vectors(self) -> Array:
        return freeze_array(self.storage.to_array())

    @property
    def vectors(self) -> Array:
        """The whole table as one read-only float32 array."""
        return self._dense_vectors

    @cached_property
    def mean(self) -> Array:
        """The mean of all vectors."""
        total = sum(
            (rows.sum(0, dtype=np.float64) for _, rows in self.storage.iterate_blocks()), np.zeros(self.vector_size)
        )
        return freeze_array((total / len(self)).astype(np.float32))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Splits text into this table's words, and matches them to rows."""
        return Tokenizer(self.vocabulary)

    @cached_property
    def index(self) -> Index:
        """The search index, which the first search builds."""
        return Index(self.storage)

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def has_index_for(self, key: object) -> bool:
        """Implement `key in vectors`.

        Args:
            key: A word or a phrase.

        Returns:
            Whether the table has it, as typed or in another spelling.
        """
        return isinstance(key, str | bytes) and self.find_row(key) is not None

    __contains__ = has_index_for

    def __repr__(self) -> str:
        return f"WordVectors({self.language!r}, {len(self):,} words, {self.vector_size} dimensions)"

    def __getitem__(self, words: str | int | Iterable[str]) -> Array:
        if isinstance(words, str | bytes | int | np.integer):
            return self.get_vector(words)
        return self.get_rows([self.get_index(word) for word in words])

    def get_rows(self, indices: Any) -> Array:
        """Fetch vectors by row.

        Args:
            indices: Row indices, or a slice.

        Returns:
            A float32 array with one vector per index.
        """
        return self.storage[indices]

    def find_row(self, word: str | bytes) -> int | None:
        """Look a word up without composing it.

        Args:
            word: A word or a phrase, in any spelling.

        Returns:
            Its row, or None.
        """
        return self.vocabulary.find_row(require_text(word, "word"))

    def get_index(self, key: str | int, default: int | None = None) -> int:
        """Look a word up as `find_row` does, but raise `UnknownWordError` if it is not there.

        Args:
            key: A word, or a row index to check.
            default: What to return instead of raising.

        Returns:
            Its row.
        """
        if isinstance(key, int | np.integer):
            row = int(key) if 0 <= key < len(self) else None
        else:
            row = self.find_row(key)
        if row is None:
            row = default
        if row is None:
            raise UnknownWordError(f"{key!r} is not in the {self.language} vocabulary. `embed` composes such words.")
        return row

    def get_vector(self, key: str | int, norm: bool = False) -> Array:
        """Fetch the vector of a word that is in the table.

        Args:
            key: A word or a row index.
            norm: Scale the vector to length 1.

        Returns:
            An array of shape (dimensions,).
        """
        vector = self.get_rows([self.get_index(key)])[0]
        return l2_normalize(vector) if norm else vector

    def lemma(self, word: str) -> str:
        """Find the dictionary form of a word that is in the table.

        Args:
            word: A word in any form.

        Returns:
            Its lemma. A table that lists none, such as GloVe's, has it from the language's rules of inflection.

        >>> WordVectors(["dog", "dogs"], np.eye(2)).lemma("Dogs")
        'dog'
        """
        return self.words[self.vocabulary.get_lemma_row(self.get_index(word))]

    def match(self, word: str, compose: bool = True, correct: bool = False) -> Match:
        """Explain how a word gets its vector.

        Args:
            word: A word or a phrase.
            compose: Compose a word that the table lacks from its parts, or find it in the model's other languages.
            correct: Take an unknown word for a typing error, if a known one is one edit away.

        Returns:
            The status, and the table's words that the vector is made of, with their weights.

        >>> WordVectors(["Hund", "Korb"], np.eye(2), "de").match("Hundekorb").parts
        ('Hund', 'Korb')
        """
        return self.tokenizer.match_text(require_text(word, "word"), compose, correct)

    def embed_matches(self, matches: Sequence[Match], missing: Missing = "nan") -> Array:
        """Turn the results of `match` into vectors.

        Args:
            matches: From these vectors, or from others over the same words.
            missing: What a missing word gets: "nan", or the "mean" of all vectors.

        Returns:
            An array of shape (matches, dimensions).
        """
        vectors = np.empty((len(matches), self.vector_size), np.float32)
        for part_count in {len(match.rows) for match in matches}:
            indices = [index for index, match in enumerate(matches) if len(match.rows) == part_count]
            if not part_count:
                vectors[indices] = self.mean if missing == "mean" else np.nan
                continue
            for block in map(list, batched(indices, _MATCH_BLOCK_SIZE, strict=False)):
                weights = np.array([matches[index].weights for index in block], np.float32)
                parts = self._gather_rows(np.array([matches[index].rows for index in block]))
                vectors[block] = np.einsum("wp,wpd->wd", weights, parts)
        return vectors

    def _gather_rows(self, rows: Array) -> Array:
        """Return the vectors of the rows of matches, which may lie in the model's other languages."""
        if rows.max() < FOREIGN_ROW_STRIDE:
            return self.storage[rows]
        language_numbers, rows = np.divmod(rows, FOREIGN_ROW_STRIDE)
        vectors, languages = np.empty((*rows.shape, self.vector_size), np.float32), list(self.linked_tables)
        for number in np.unique(language_numbers).tolist():
            table = self.linked_tables[languages[number - 1]] if number else self
            vectors[language_numbers == number] = table.storage[rows[language_numbers == number]]
        return vectors

    def embed(
        self, words: str | Iterable[str], missing: Missing = "error", compose: bool = True, correct: bool = False
    ) -> Array:
        """Return vectors for any words, including those that the table lacks.

        Args:
            words: One word or several.
            missing: What a word with no known part gets: an "error", "nan", or the "mean" of all vectors.
            compose: Compose a word that the table lacks from its parts, or find it in the model's other languages.
            correct: Take an unknown word for a typing error, if a known one is one edit away.

        Returns:
            An array of shape (words, dimensions), or (dimensions,) for one string.

        >>> WordVectors(["Hund"], np.ones((1, 2)), "de").embed(["Hudn"], correct=True).tolist()
        [[1.0, 1.0]]
        """
        if missing not in ("error", "nan", "mean"):
            raise InputError(f"`missing` must be 'error', 'nan' or 'mean'. Received: {missing!r}.")
        texts = convert_texts(words, "words", allow_null=missing != "error")
        matches = {word: self.tokenizer.match_text(word, compose, correct) for word in set(texts)}
        if missing == "error" and (unknown := [word for word in dict.fromkeys(texts) if not matches[word].rows]):
            names = format_word_list(list(map(repr, unknown)), 5)
            raise UnknownWordError(f"No part of {names} is in the {self.language} vocabulary.")
        vectors = self.embed_matches([matches[word] for word in texts], missing)
        return vectors[0] if is_scalar(words) else vectors

    def _embed_query(self, query: Query) -> Array:
        vector = self.embed(query) if isinstance(query, str) else np.asarray(query, np.float32)
        if vector.shape != (self.vector_size,) or not np.isfinite(vector).all():
            raise InputError(f"A query must be a word or {self.vector_size} finite numbers.")
        return vector

    def _find_query_rows(self, queries: Iterable[Query], forms: bool) -> set[int]:
        """Find the queries' own rows. Without `forms`, these include the word that a query is a form of."""
        matches = [self.match(query, compose=not forms) for query in queries if isinstance(query, str)]
        return {match.rows[0] for match in matches if len(match.rows) == 1 and match.status != "foreign"}

    def _select_candidates(self, candidates: Any) -> WordVectors:
        """Create a table of the words that a search is restricted to. Those without a vector are logged."""
        words = np.array(
            list(dict.fromkeys(filter(None, convert_texts(candidates, "candidates", allow_null=True)))), object
        )
        vectors = self.embed(self.tokenizer.restore_case(words.tolist()), "nan")
        has_vector = ~np.isnan(vectors[:, 0])
        if not has_vector.any():
            raise UnknownWordError(f"None of the {len(words):,} `candidates` is in the {self.language} vocabulary.")
        if not has_vector.all():
            logger.warning(f"Skipping the candidates without a vector: {format_word_list(words[~has_vector].tolist())}")
        return WordVectors(words[has_vector].tolist(), vectors[has_vector], self.language)

    def _find_neighbors(
        self,
        vectors: Array,
        queries: list[list[Query]],
        topn: int,
        limit: int | None,
        forms: bool | None,
        rare: bool,
        candidates: Any,
    ) -> list[Ranking]:
        """Rank the neighbors of `vectors`, each of which was computed from one list of `queries`."""
        if candidates is not None:
            table = self._select_candidates(candidates)
            own_rows = [{table.find_row(term) for term in terms if isinstance(term, str)} for terms in queries]
            excluded = [{row for row in rows if row is not None} for rows in own_rows]
            return find_neighbors(table.index, table.vocabulary, vectors, excluded, topn)
        if forms is None:
            forms = self.vocabulary.lemmas is None or any(len(terms) > 1 for terms in queries)
        excluded_rows = [self._find_query_rows(terms, forms) for terms in queries]
        filter_rows = create_neighbor_filter(self.vocabulary, queries, forms, rare)
        return find_neighbors(self.index, self.vocabulary, vectors, excluded_rows, topn, limit, forms, filter_rows)

    def most_similar(
        self,
        positive: Any = None,
        negative: Any = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
        forms: bool | None = None,
        rare: bool = False,
        candidates: Iterable[str] | None = None,
    ) -> Any:
        """Find the words nearest to the sum of the `positive` unit vectors less the `negative` ones.

        Args:
            positive: A word, a vector, or a list of them or of (word, weight).
            negative: The same, to subtract.
            topn: How many words to list. None gives the cosines of all words instead, as an array.
            restrict_vocab: Search only this many of the most frequent words.
            forms: False lists one form of each lemma, and none of the query's own. True lists all. By default it is
                False for a single query in a table with lemmas, such as a preset's.
            rare: Also list words under Zipf 3.2 that have less than a fifth of the query's frequency.
            candidates: Rank only these words, as they are typed, and composed if need be. They replace
                `restrict_vocab`, `forms` and `rare`.

        Returns:
            Pairs of a word and its cosine, best first.

        >>> vectors = WordVectors(["cat", "cats", "dog"], np.array([[1, 0], [1, 0.1], [1, 0.5]]))
        >>> [word for word, _ in vectors.most_similar("cat", forms=False)]
        ['dog']
        """
        check_integer(restrict_vocab, "restrict_vocab")
        terms = [
            (_convert_query(query[0]), query[1]) if isinstance(query, tuple) else (_convert_query(query), sign)
            for sign, side in ((1, positive), (-1, negative))
            for query in _list_queries(side)
        ]
        if not all(isinstance(weight, Real) and math.isfinite(weight) for _, weight in terms):
            raise InputError("The weights in `positive` and `negative` must be finite numbers.")
        if not terms:
            raise InputError("`most_similar` needs at least one word or vector.")
        vector = np.sum(
            [weight * l2_normalize(self._embed_query(query)) for query, weight in terms], axis=0, keepdims=True
        )
        if topn is None and candidates is not None:
            return (
                l2_normalize(self.embed(convert_texts(candidates, "candidates", True), "nan")) @ l2_normalize(vector)[0]
            )
        if topn is None:
            return self.index.compute_cosines(l2_normalize(vector), slice(restrict_vocab))[0]
        queries = [[query for query, _ in terms]]
        return self._find_neighbors(vector, queries, topn, restrict_vocab, forms, rare, candidates)[0]

    def most_similar_cosmul(
        self, positive: Any = None, negative: Any = None, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """Solve an analogy by multiplying similarities, so that no single one dominates (Levy & Goldberg 2014).

        Args:
            positive: A word, a vector, or a list of them, to be near to.
            negative: The same, to be far from.
            topn: How many words to list. None gives the scores of all words instead, as an array.
            restrict_vocab: Search only this many of the most frequent words.

        Returns:
            Pairs of a word and its score, best first. With each cosine moved to lie from 0 to 1, the score is the
            product of the positive ones over that of the negative ones.

        >>> words = ["man", "woman", "king", "queen", "prince"]
        >>> vectors = WordVectors(words, np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1], [1, 0, 2]]))
        >>> vectors.most_similar_cosmul(["king", "woman"], "man")[0][0]
        'queen'
        """
        check_integer(restrict_vocab, "restrict_vocab")
        near, far = (list(map(_convert_query, _list_queries(side))) for side in (positive, negative))
        if not near:
            raise InputError("`most_similar_cosmul` needs at least one positive word or vector.")
        queries = l2_normalize(np.stack([self._embed_query(query) for query in near + far]))
        shifted = (1 + self.index.compute_cosines(queries, slice(restrict_vocab))) / 2
        scores = shifted[: len(near)].prod(0) / (shifted[len(near) :].prod(0) + 1e-6)
        if topn is None:
            return scores
        return rank_by_scores(self.vocabulary, scores, self._find_query_rows(near + far, forms=True), topn)

    def rank(self, key1: str, key2: str) -> int:
        """Return the rank of one word among the neighbours of another.

        Args:
            key1: The word whose neighbours are counted.
            key2: The word to find among them.

        Returns:
            1 for the nearest neighbour, and one more for each word that is nearer to `key1` than `key2` is.

        >>> WordVectors(["cat", "dog", "car"], np.array([[1, 0.1], [1, 0.2], [0, 1]])).rank("cat", "car")
        2
        """
        is_nearer = self.most_similar(key1, topn=None) > self.similarity(key1, key2)
        is_nearer[list(self._find_query_rows(convert_texts([key1, key2], "words"), forms=True))] = False
        return int(is_nearer.sum()) + 1

    def similar_by_key(self, key: Query, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        """Call `most_similar` with one query.

        Args:
            key: A word or a vector.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.

        Returns:
            Pairs of a word and its cosine, best first.
        """
        return self.most_similar(key, topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_word(self, word: Query, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        """Call `most_similar` with one query.

        Args:
            word: A word.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.

        Returns:
            Pairs of a word and its cosine, best first.
        """
        return self.similar_by_key(word, topn, restrict_vocab)

    def similar_by_vector(self, vector: Query, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        """Call `most_similar` with one query.

        Args:
            vector: A vector.
            topn: As for `most_similar`.
            restrict_vocab: As for `most_similar`.

        Returns:
            Pairs of a word and its cosine, best first.
        """
        return self.similar_by_key(vector, topn, restrict_vocab)

    def most_similar_batch(
        self,
        words: Sequence[str],
        topn: int = 10,
        restrict_vocab: int | None = None,
        forms: bool | None = None,
        rare: bool = False,
        candidates: Iterable[str] | None = None,
    ) -> list[Ranking]:
        """Call `most_similar` for each word, many times faster than a loop.

        Args:
            words: The queries.
            topn: How many words to list for each.
            restrict_vocab: Search only this many of the most frequent words.
            forms: As for `most_similar`.
            rare: As for `most_similar`.
            candidates: As for `most_similar`.

        Returns:
            For each query, pairs of a word and its cosine, best first.
        """
        check_integer(restrict_vocab, "restrict_vocab")
        words = convert_texts(words, "words")
        queries: list[list[Query]] = [[word] for word in words]
        return self._find_neighbors(self.embed(words), queries, topn, restrict_vocab, forms, rare, candidates)

    def similarity(self, w1: str, w2: str, compose: bool = True, correct: bool = False) -> float:
        """Compare two words.

        Args:
            w1: A word or a phrase.
            w2: Another.
            compose: Compose a word that the table lacks from its parts, or find it in the model's other languages.
            correct: Take an unknown word for a typing error, if a known one is one edit away.

        Returns:
            Their cosine, from -1 to 1.
        """
        left, right = l2_normalize(self.embed([w1, w2], "error", compose, correct))
        return float(left @ right)

    def distance(self, w1: str, w2: str) -> float:
        """Compare two words.

        Args:
            w1: A word or a phrase.
            w2: Another.

        Returns:
            One less their cosine.
        """
        return 1 - self.similarity(w1, w2)

    def n_similarity(self, ws1: Sequence[str], ws2: Sequence[str]) -> float:
        """Compare two lists of words.

        Args:
            ws1: At least one word.
            ws2: The same.

        Returns:
            The cosine of the lists' mean vectors.
        """
        if not len(ws1) or not len(ws2):
            raise InputError("`ws1` and `ws2` must each contain a word.")
        return float(
            l2_normalize(self.embed(convert_texts(ws1, "ws1")).mean(0))
            @ l2_normalize(self.embed(convert_texts(ws2, "ws2")).mean(0))
        )

    def doesnt_match(self, words: Sequence[str]) -> str:
        """Find the odd one out.

        Args:
            words: At least two words.

        Returns:
            The one that is furthest from their mean.
        """
        if len(words := convert_texts(words, "words")) < 2:
            raise InputError("`doesnt_match` needs a list of several words.")
        vectors = l2_normalize(self.embed(words))
        return words[int(np.argmin(vectors @ vectors.mean(0)))]

    def evaluate_word_pairs(
        self,
        pairs: StrPath,
        delimiter: str = "\t",
        encoding: str = "utf8",
        restrict_vocab: int | None = 300_000,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
    ) -> tuple[Any, Any, float]:
        """Correlate cosines with ratings by gensim's rules, so with no normalization and no composed words.

        Args:
            pairs: A file whose lines hold two words and a rating. Lines that start with # are comments.
            delimiter: What separates a line's cells.
            encoding: That of the file.
            restrict_vocab: Only this many of the most frequent words count as known.
            case_insensitive: Give each word the vector of its most frequent spelling in any case.
            dummy4unknown: Give a pair with an unknown word a cosine of 0, instead of leaving it out.

        Returns:
            Pearson's and Spearman's correlation, each with its p-value, and the percentage of pairs with an unknown
            word.
        """
        from .word_pairs import evaluate_word_pairs

        options = delimiter, encoding, restrict_vocab, case_insensitive, dummy4unknown
        return evaluate_word_pairs(self.table, pairs, *options)

    def export(
        self, path: StrPath, format: str | None = None, limit: int | None = None, spellings: str | None = None
    ) -> None:
        """Write the table for other tools.

        Args:
            path: The file to write. With `.gz` it is compressed.
            format: word2vec, word2vec-binary, glove, numpy, csv, projector or safetensors. By default the file's
                suffix decides, and an unknown one gives word2vec text.
            limit: Write only this many of the most frequent words.
            spellings: "exact" writes the table's words, "typed" adds the frequent ones in their other case, and "lower"
                writes all in lower case. The presets' words go to word2vec and glove as "typed", unless there is a
                `limit`; all else is "exact".
        """
        from .writing import write_vectors

        write_vectors(self.table, path, format, limit, spellings)

    def save_word2vec_format(self, fname: StrPath, binary: bool = False) -> None:
        """Write the table as gensim's method of this name does.

        Args:
            fname: The file to write.
            binary: Write word2vec's binary format instead of its text.
        """
        self.export(fname, "word2vec-binary" if binary else "word2vec")

    def to_keras(
        self, limit: int | None = None, trainable: bool = False, corpus: Any = (), sequence_length: int | None = None
    ) -> tuple[Any, Any]:
        """Create Keras layers that embed strings with these vectors. This imports Keras.

        Args:
            limit: Keep only this many words, and those of the `corpus`. They are the most frequent ones, where a
                model's imageable words count as up to ten times as frequent, since everyday things are seldom written.
            trainable: Let training change the vectors.
            corpus: Texts to adapt to, in a list, an array or a `tf.data.Dataset`. Their words get rows if they lie
                beyond the `limit` or can be composed. With `trainable`, unknown words get rows too.
            sequence_length: Pad or truncate every text to this many ids. By default a batch is padded to its longest.

        Returns:
            A `TextVectorizer` layer that turns texts into ids, and a `keras.layers.Embedding` for those ids, in which
            unknown words start at zero.

        >>> vectorizer, _ = WordVectors(["Hund", "Korb"], np.eye(2), "de").to_keras(corpus=["Ein Hundekorb"])
        >>> vectorizer.get_vocabulary()
        ['', 'Hund', 'Korb', 'Hundekorb', '[UNK]']
        """
        from ..modeling.text_vectorizer import TextVectorizer, create_frozen_embedding, iterate_texts

        check_integer(limit, "limit")
        ranks = np.log10(np.arange(1, len(self) + 1)) - (self.get_visualness() if self.get_visualness else 0)
        rows, new_matches = set(np.argsort(ranks, kind="stable")[:limit].tolist()), {}
        for word in sorted({word for text in iterate_texts(corpus) for word in self.tokenizer.split_text(text)}):
            match = self.tokenizer.match_word(word)
            if match.status in ("found", "normalised"):
                rows.update(match.rows)
            elif match.rows or trainable:
                new_matches[normalize_word(word, self.language)] = word, match
        row_indices, new_words = np.array(sorted(rows)), [word for word, _ in new_matches.values()]
        vocabulary = self.vocabulary.select_rows(row_indices).extend_with(new_words, np.arange(len(new_words)))
        new_vectors = self.embed_matches([*(match for _, match in new_matches.values()), Match("missing")])
        embedding = create_frozen_embedding(
            np.concatenate([self.storage.gather_rows(row_indices), np.nan_to_num(new_vectors)])
        )
        embedding.trainable = trainable
        options: dict[str, Any] = {
            "license_terms": self.origin.terms,
            "join_phrases": True,
            "lemmas": vocabulary.lemmas,
        }
        return TextVectorizer(vocabulary.words, self.language, sequence_length, **options), embedding

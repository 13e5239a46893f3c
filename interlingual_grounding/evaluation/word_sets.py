"""Load the word sets of an evaluation: the published benchmarks of sets.toml, and users' files."""

import csv
import os
import tomllib
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import StrPath, compute_file_checksum, get_cache_directory
from ..progress import logger
from ..spreadsheets.word_lists import read_categories, read_dictionary, read_pairs
from ..tokenization import detect_language, split_languages
from ..vectors import WordVectors
from .metrics import Items

DIRECTORY_VARIABLE = "INTERLINGUAL_GROUNDING_BENCHMARKS"  # names a directory that replaces the downloads
_READERS: dict[str, Any] = {"similarity": read_pairs, "categorization": read_categories, "translation": read_dictionary}


@dataclass(frozen=True)
class WordSet:
    task: str
    language: str  # "de-en" for a cross-lingual set
    name: str
    items: Items = ()
    in_mean: bool = False
    missing_reason: str | None = None  # why there are no items

    @property
    def key(self) -> tuple[str, str, str]:
        return self.task, self.language, self.name


def _fetch_file(url: str, sha256: str, download: bool) -> Path:
    file_name = f"{sha256[:8]}-{url.rpartition('/')[2]}"
    local_directory = os.environ.get(DIRECTORY_VARIABLE)
    path = Path(local_directory or get_cache_directory("benchmarks")) / file_name
    if path.is_file() and compute_file_checksum(path) == sha256:
        return path
    if local_directory:
        reason = "has the wrong checksum" if path.exists() else "is not"
        raise InputError(f"{file_name} {reason} in ${DIRECTORY_VARIABLE}")
    if not download:
        raise InputError("not downloaded yet")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", file_name, path.parent))
    except ValueError:
        raise InputError("the download has the wrong checksum") from None
    except OSError as error:
        raise InputError(f"the download failed ({type(error).__name__})") from None


def _read_esslli_nouns(path: Path) -> Items:
    import rdata

    with warnings.catch_warnings(action="ignore"):  # the file declares no encoding
        [nouns] = rdata.read_rda(path).values()
    return [(word.removesuffix("_N"), str(label)) for word, label in zip(nouns["word"], nouns["class"], strict=True)]


def _read_vispa(path: Path) -> Items:
    """Score each pair as (best - worst) / shown. In a trial, a participant chose the most and least similar of four."""
    with path.open(encoding="utf-8", newline="") as file:
        trials = list(csv.DictReader(file))
    shown = Counter(pair for trial in trials for pair in trial["stimulus"].split("; "))
    best, worst = (Counter(trial[choice] for trial in trials) for choice in ("best", "worst"))
    participant_count = len({trial["participant_id"] for trial in trials})
    # The pairs that all participants saw were compared only with one another, so they are skipped.
    pairs = [pair for pair, count in shown.items() if count < participant_count]
    return sorted((*pair.split(" - "), round((best[pair] - worst[pair]) / shown[pair], 4)) for pair in pairs)


def _read_things(path: Path, concepts_path: Path) -> Items:
    """Return three words and the odd-one-out votes for each. A line of `path` is one vote on three 1-based ids."""
    with concepts_path.open(encoding="utf-8", newline="") as file:
        words = dict(enumerate((row["Word"] for row in csv.DictReader(file, delimiter="\t")), 1))
    votes: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
    for line in path.read_text(encoding="utf-8").splitlines():
        *ids, position, _ = map(int, line.split("\t"))
        votes[tuple(sorted(ids))][ids[position - 1]] += 1
    return [(*map(words.__getitem__, ids), *map(counts.__getitem__, ids)) for ids, counts in votes.items()]


@dataclass(frozen=True)
class Benchmark:
    """An entry of sets.toml."""

    task: str
    language: str
    name: str
    authors: str
    url: str
    sha256: str
    mean: bool = False  # whether the mean of its task and language includes it
    words_url: str = ""  # a second file, if the first has ids in place of words
    words_sha256: str = ""

    def read_items(self, download: bool = True) -> Items:
        """Read the rows of the set. Raise an `InputError` with the reason if its file is unavailable."""
        path = _fetch_file(self.url, self.sha256, download)
        match self.name:
            case "esslli-1a":
                return _read_esslli_nouns(path)
            case "vissim-disjoint" | "semsim-disjoint":
                # The presets were tuned on the pairs among two fifths of the words. Skip pairs with any such word.
                pairs = read_pairs(path, "visual" if self.name == "vissim-disjoint" else "semantic", quiet=True)
                return [pair for pair in pairs if all(zlib.crc32(word.encode()) % 5 >= 2 for word in pair[:2])]
            case "vispa":
                return _read_vispa(path)
            case "things":
                return _read_things(path, _fetch_file(self.words_url, self.words_sha256, download))
        return list(_READERS[self.task](path, quiet=True))

    def load_word_set(self, download: bool) -> WordSet:
        try:
            return WordSet(self.task, self.language, self.name, self.read_items(download), self.mean)
        except InputError as error:
            if download:
                logger.warning(f"Missing: {self.task} {self.language} {self.name}: {error}.")
            return WordSet(self.task, self.language, self.name, (), self.mean, str(error))


def list_benchmarks() -> list[Benchmark]:
    document = tomllib.loads(Path(__file__).with_name("sets.toml").read_text(encoding="utf-8"))
    return [Benchmark(**entry) for entry in document["set"]]


def split_language_prefix(source: StrPath) -> tuple[str | None, str]:
    """Split `de=path` or `de-en=path` into the language and the path. The language of a plain path is None."""
    language, separator, path = os.fspath(source).partition("=")
    return (language, path) if separator and not os.path.exists(source) else (None, os.fspath(source))


@dataclass(frozen=True)
class UserFileOptions:
    """The arguments of `evaluate` that apply to users' files, and the models' text vectors by language."""

    language: str | None
    encoding: str
    sheet: str | None
    tables: Mapping[str, WordVectors]

    @property
    def default_language(self) -> str:
        return self.language or (min(self.tables) if len(self.tables) == 1 else "en")

    def resolve_language(self, path: StrPath, *columns: Sequence[str]) -> str:
        """Return `language`, or else detect it from the words. Columns in two languages give a pair such as de-en."""
        if self.language:
            return self.language
        overall = detect_language([word for column in columns for word in column], self.tables, self.default_language)
        language = "-".join(dict.fromkeys(detect_language(column, self.tables, overall) for column in columns))
        if language != self.default_language:
            logger.info(f"{path} is scored as {language}, which was detected from its words.")
        return language


def read_user_set(task: str, source: StrPath, options: UserFileOptions) -> WordSet:
    prefix, path = split_language_prefix(source)
    languages = split_languages(prefix or options.default_language)
    word_column_count = 1 if task == "categorization" else 2
    if task == "translation" and len(languages) != 2:
        raise InputError(f"A dictionary requires a source and a target language, as in de-en={path}.")
    if len(languages) > word_column_count:
        raise InputError(f"{'-'.join(languages)} names too many languages for {path}.")
    items = _READERS[task](path, encoding=options.encoding, sheet=options.sheet, languages=languages)
    if prefix is None:
        columns = [[item[index] for item in items] for index in range(word_column_count)]
        languages = split_languages(options.resolve_language(path, *columns))
    return WordSet(task, "-".join(languages), " ".join(filter(None, [Path(path).stem, options.sheet])), items)


def make_names_unique(user_sets: Iterable[WordSet], published: Iterable[Benchmark]) -> Iterator[WordSet]:
    """Rename a set that has the name of a published set, a mean or an earlier set, since names key stored scores."""
    used_keys = {(entry.task, entry.language, name) for entry in published for name in (entry.name, "mean")}
    for word_set in user_sets:
        name, attempt = word_set.name, 0
        while word_set.key in used_keys:
            attempt += 1
            word_set = replace(word_set, name=f"{name} (own)" if attempt == 1 else f"{name} (own {attempt})")
        used_keys.add(word_set.key)
        yield word_set

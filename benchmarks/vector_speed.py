"""Searching, translating, reading and writing, against gensim and faiss."""

import csv
import hashlib
import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import Result, print_row, run_in_subprocess, time_job

FIRST_QUERY_COUNT = 30  # single queries whose mean time is reported
LOOP_QUERY_COUNT = 100  # gensim's loop is timed on this many, and scaled
PAIR_VOCABULARY_SIZE = 20_000  # the word pairs are drawn from this many frequent words
CSLS_NEIGHBOR_COUNT = 10  # the baseline's candidates per word, and the neighborhood that measures hubness


def generate_table(word_count: int, embedding_dim: int = 300) -> Any:
    """Generate random vectors with five decimals, as in GloVe's files."""
    import interlingual_grounding as ig

    vectors = np.random.default_rng(0).standard_normal((word_count, embedding_dim), np.float32)
    vectors *= 0.4
    return ig.WordVectors([f"word{index}" for index in range(word_count)], vectors.round(5, out=vectors))


def _get_reader(library: str) -> Any:
    if library == "gensim":
        from gensim.models import KeyedVectors

        return lambda path: KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin")
    import interlingual_grounding as ig

    return ig.read_vectors


def _compute_checksum(table: Any) -> str:
    return hashlib.sha256(table.vectors.data).hexdigest() + table.index_to_key[-1]


def time_reading(library: str, path: Path) -> tuple[float, str]:
    read_table = _get_reader(library)
    seconds, table = time_job(lambda: read_table(path))
    return seconds, _compute_checksum(table)


def time_writing(library: str, path: Path) -> tuple[float, str]:
    table, output = _get_reader(library)(path), path.with_name(f"{library}.txt")
    return time_job(lambda: table.save_word2vec_format(output))[0], str(output)


def compare_files(options: Any) -> None:
    import interlingual_grounding as ig

    table, shape = generate_table(options.file_words), f"{options.file_words:,} x 300"
    with tempfile.TemporaryDirectory() as directory:
        text_path, binary_path = Path(directory) / "table.txt", Path(directory) / "table.bin"
        table.export(text_path)
        table.export(binary_path, "word2vec-binary")
        package, baseline = (run_in_subprocess(time_reading, library, text_path) for library in ("package", "gensim"))
        agrees = package.output == baseline.output
        print_row(f"Read text, {shape}", "gensim", package, baseline, "same bits", agrees)
        package, baseline = (run_in_subprocess(time_writing, library, binary_path) for library in ("package", "gensim"))
        checksums = {_compute_checksum(ig.read_vectors(result.output)) for result in (package, baseline)}
        agrees = checksums == {_compute_checksum(table)}
        print_row(f"Write text, {shape}", "gensim", package, baseline, "same bits read back", agrees)


def _load_table(source: str | int) -> Any:
    """Load the German vectors of the model `source`, or generate a table of `source` words."""
    import interlingual_grounding as ig

    return generate_table(source) if isinstance(source, int) else ig.load(source)["de"]


def _to_gensim(table: Any) -> Any:
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(table.vector_size)
    keyed_vectors.index_to_key, keyed_vectors.key_to_index = table.words, table.key_to_index
    keyed_vectors.vectors = table.vectors
    return keyed_vectors


def _sample_words(table: Any, word_count: int) -> list[str]:
    return [table.words[index] for index in np.random.default_rng(1).permutation(len(table))[:word_count]]


def time_queries(library: str, source: str | int, query_count: int) -> tuple[float, tuple[float, list[list[float]]]]:
    """Return the mean time of the first single queries, then the time for `query_count` queries and their cosines."""
    table = _load_table(source)
    words, table = _sample_words(table, query_count), table if library == "package" else _to_gensim(table)
    table.most_similar(words[-1])  # both libraries compute the norms here, which the cold-start row measures
    options = {"forms": True, "rare": True} if library == "package" else {}  # gensim lists every word
    first_words = words[:FIRST_QUERY_COUNT]
    first_seconds, first_rankings = time_job(lambda: [table.most_similar(word, **options) for word in first_words])
    if library == "package":
        seconds, rankings = time_job(lambda: table.most_similar_batch(words, **options))
    else:
        seconds, rankings = time_job(lambda: [table.most_similar(word) for word in words[:LOOP_QUERY_COUNT]])
    cosines = [[cosine for _, cosine in ranking] for ranking in first_rankings + rankings[:LOOP_QUERY_COUNT]]
    return first_seconds / len(first_rankings), (seconds * len(words) / len(rankings), cosines)


def compare_queries(options: Any) -> None:
    for source, name in ((options.model, "a preset"), (options.words, f"{options.words:,} x 300 floats")):
        package, baseline = (
            run_in_subprocess(time_queries, library, source, options.queries) for library in ("package", "gensim")
        )
        check = "same cosines", np.allclose(package.output[1], baseline.output[1], atol=1e-5)
        print_row(f"One of the first queries, {name}", "gensim", package, baseline, *check)
        package, baseline = (Result(result.output[0], None, result.peak_mb) for result in (package, baseline))
        print_row(f"{options.queries:,} queries, {name}", "gensim in a loop", package, baseline, *check)


def time_translations(library: str, source: str, word_count: int) -> tuple[float, list[str]]:
    """Translate German words into English. The baseline reranks 10 candidates by CSLS, and this package 150."""
    import interlingual_grounding as ig

    model = ig.load(source)
    words = _sample_words(model["de"], word_count)
    if library == "package":
        model.translate_batch(words[:20], "de", "en", topn=1, forms=True)  # builds the indexes, as the baseline does
        seconds, rankings = time_job(lambda: model.translate_batch(words, "de", "en", topn=1, forms=True))
        return seconds, [ranking[0][0] for ranking in rankings]
    import faiss

    from interlingual_grounding.vectors.linalg import l2_normalize
    from interlingual_grounding.vectors.neighbors import compute_rerank_penalties

    german_index, english_index = (faiss.IndexFlatIP(model[language].vector_size) for language in ("de", "en"))
    german_index.add(l2_normalize(model["de"].vectors))
    english_index.add(l2_normalize(model["en"].vectors))

    def translate_words() -> list[str]:
        cosines, rows = english_index.search(l2_normalize(model["de"][words]), CSLS_NEIGHBOR_COUNT)
        unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
        hubness = german_index.search(english_index.reconstruct_batch(unique_rows), CSLS_NEIGHBOR_COUNT)[0].mean(1)
        penalties = compute_rerank_penalties(words, model["de"].vocabulary, model["en"].vocabulary, rows)
        best_columns = (2 * cosines - hubness[inverse_indices] - penalties).argmax(1)
        return [model["en"].words[row] for row in rows[np.arange(len(rows)), best_columns]]

    return time_job(translate_words)


def compare_translations(options: Any) -> None:
    package = run_in_subprocess(time_translations, "package", options.model, options.queries)
    baseline = run_in_subprocess(time_translations, "faiss", options.model, options.queries)
    agreement = float(np.mean(np.array(package.output) == np.array(baseline.output)))
    job, check = f"{options.queries:,} translations", f"{agreement:.1%} the same"
    print_row(job, "CSLS on faiss's flat index", package, baseline, check, agreement > 0.8)


def _time_cold_start(script: str) -> Result:
    """Time `script`, which sets `ranking`, as the median of three new interpreters, start-up included."""
    command = [sys.executable, "-c", f"{script}; from timing import read_peak_mb; print(ranking[0][1], read_peak_mb())"]
    seconds, output = time_job(lambda: subprocess.check_output(command, text=True, cwd=Path(__file__).parent), 3)
    return Result(seconds, *map(float, output.split()))


def compare_cold_starts(options: Any) -> None:
    import interlingual_grounding as ig

    table = _load_table(options.model)
    source = options.model if options.model in ig.PRESETS else str(Path(options.model).resolve())
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory) / "table.bin")
        keys = [f"word{index}" for index in range(len(table))]  # the binary format cannot store phrases
        _to_gensim(ig.WordVectors(keys, table.vectors)).save_word2vec_format(path, binary=True)
        package = _time_cold_start(
            "import interlingual_grounding as ig; "
            f"ranking = ig.load({source!r})['de'].most_similar('Hund', forms=True, rare=True)"
        )
        baseline = _time_cold_start(
            "from gensim.models import KeyedVectors; ranking = "
            f"KeyedVectors.load_word2vec_format({path!r}, binary=True).most_similar({keys[table.get_index('Hund')]!r})"
        )
    check = "same cosine", abs(package.output - baseline.output) < 1e-5
    print_row("Import, load a preset, one query", "gensim, on a binary file", package, baseline, *check)


def _query_table(table: Any, word: str, options: dict[str, Any]) -> float:
    return float(table.most_similar(word, **options)[0][1])


def _import_library(library: str) -> None:
    importlib.import_module("interlingual_grounding" if library == "package" else "gensim.models")


def time_worker_query(library: str, source: str) -> tuple[float, float]:
    """Time sending a table to a joblib worker that is running and has imported the library, and its first query."""
    from joblib import delayed
    from joblib.parallel import Parallel

    table, options = _load_table(source), {"forms": True, "rare": True} if library == "package" else {}
    table = table if library == "package" else _to_gensim(table)
    with Parallel(2, initializer=_import_library, initargs=[library]) as parallel:
        parallel(delayed(time.sleep)(3) for _ in range(2))
        seconds, [cosine] = time_job(lambda: parallel([delayed(_query_table)(table, "Hund", options)]))
    return seconds, cosine


def compare_workers(options: Any) -> None:
    package, baseline = (run_in_subprocess(time_worker_query, name, options.model) for name in ("package", "gensim"))
    check = "same cosine", abs(package.output - baseline.output) < 1e-5
    print_row("The first query in a joblib worker", "gensim", package, baseline, *check)


def time_pairs(library: str, source: str, path: Path) -> tuple[float, Any]:
    """Time reading a file of pairs, and writing it with their cosines. The baseline is a loop over gensim."""
    output = path.with_name(f"{library}.csv")
    if library == "package":
        from interlingual_grounding.cli import main

        arguments = ["similarity", str(path), "--language", "de", "--model", source, "--output", str(output), "--quiet"]
        return time_job(lambda: main(arguments))[0], output
    table = _to_gensim(_load_table(source))

    def score_file() -> None:
        with path.open(encoding="utf-8") as input_file, output.open("w", encoding="utf-8", newline="") as output_file:
            reader, writer = csv.reader(input_file), csv.writer(output_file)
            writer.writerow([*next(reader), "similarity"])
            writer.writerows([*pair, table.similarity(*pair)] for pair in reader)

    return time_job(score_file)[0], output


def compare_pairs(options: Any) -> None:
    words = [word for word in _load_table(options.model).words if word.isalpha()][:PAIR_VOCABULARY_SIZE]
    pairs = np.random.default_rng(0).integers(len(words), size=(options.pairs, 2)).tolist()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pairs.csv")
        path.write_text("word1,word2\n" + "".join(f"{words[i]},{words[j]}\n" for i, j in pairs), encoding="utf-8")
        results = [run_in_subprocess(time_pairs, library, options.model, path) for library in ("package", "gensim")]
        cosines = [
            np.loadtxt(result.output, delimiter=",", skiprows=1, usecols=2, encoding="utf-8") for result in results
        ]
    check = "same cosines", np.allclose(*cosines, atol=1e-5)
    print_row(f"`similarity` on {options.pairs:,} pairs", "gensim in a loop", *results, *check)

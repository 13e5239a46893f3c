"""The commands that take a word or a spreadsheet of words: `neighbors`, `translate`, `similarity`, and others."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..pretrained import GroundedVectors
from ..pretrained.grounded_vectors import SPACES
from ..progress import format_word_list, logger
from ..tokenization import split_languages
from ..vectors import WordVectors
from . import parsing
from .parsing import AddArgument, Command, get_default, is_word_list, load_word_model, print_ranking, resolve_language

_LIST_OPTIONS = ("output", "columns", "header", "sheet")


def _score_file(vectors: GroundedVectors, file: str, task: str, language: str, options: dict[str, Any]) -> None:
    from ..word_files import score_file

    output = options.pop("output", None)
    score_file(vectors, file, task, language, **options).write_file(output)


def _resolve_words(tables: Sequence[WordVectors], words: Sequence[str], options: dict[str, Any]) -> list[str]:
    """Return the words to query, and log those that their tables lack. Removes the options for that from `options`."""
    if list_options := [name for name in _LIST_OPTIONS if name in options]:
        raise InputError(f"`{list_options[0]}` needs a word list, such as words.csv. Received: {' '.join(words)}.")
    compose, correct, _ = (options.pop(name, name == "compose") for name in ("compose", "correct", "encoding"))
    queries = []
    for table, word in zip(tables, words, strict=True):
        match = table.match(word, compose, correct)
        table.embed(word, compose=compose, correct=correct)  # raises for a missing word
        methods = {"composed": "Composed from", "foreign": "Taken from another language", "corrected": "Corrected to"}
        if match.status in methods:
            logger.warning(f"{word} is not in the vocabulary. {methods[match.status]}: {' + '.join(match.parts)}")
        queries.append(match.parts[0] if match.status == "corrected" else word)
    return queries


def run_neighbors(word: str, model: str, revision: str | None, language: str | None, **options: Any) -> None:
    """List the nearest neighbors of a word, or of every word of a list, with their cosine similarities."""
    vectors = load_word_model(model, revision, language)
    language = resolve_language(vectors, language)
    if "candidates" in options:
        from ..word_files import read_word_list

        options["candidates"] = read_word_list(options["candidates"], encoding=options["encoding"])
    if is_word_list(word):
        return _score_file(vectors, word, "neighbors", language, options)
    table = vectors.space(space := options.pop("space"), language)
    [query] = _resolve_words([table], [word], options)
    if not table.embed(query).any():
        raise InputError(f"{word} has no {space} vector, as is usual for an abstract word, and so no neighbors.")
    print_ranking(table.most_similar(query, **options))


def run_translate(word: str, source: str, target: str, model: str, revision: str | None, **options: Any) -> None:
    """List the best translations of a word, or of every word of a list, with their scores."""
    vectors = load_word_model(model, revision, source)
    if is_word_list(word):
        languages = f"{vectors[source].language}-{vectors[target].language}"
        return _score_file(vectors, word, "translate", languages, options)
    [query] = _resolve_words([vectors[source]], [word], options)
    print_ranking(vectors.translate(query, source, target, **options))


def run_embed(file: str, model: str, revision: str | None, language: str | None, **options: Any) -> None:
    """Add vectors and other measures to a word list."""
    vectors = load_word_model(model, revision, language)
    _score_file(vectors, file, "embed", resolve_language(vectors, language), options)


def run_similarity(
    inputs: list[str], model: str, revision: str | None, language: str | None, all_pairs: bool = False, **options: Any
) -> None:
    """Compute the cosine similarity of two words, of a list of pairs, or of all pairs of a list of words."""
    from ..stimuli import score_pairs

    vectors = load_word_model(model, revision, language)
    language = resolve_language(vectors, language)
    if len(inputs) == 1 and (is_word_list(inputs[0]) or Path(inputs[0]).exists()):
        return _score_file(vectors, inputs[0], "all-pairs" if all_pairs else "similarity", language, options)
    if len(inputs) != 2 or all_pairs or any(map(is_word_list, inputs)):
        raise InputError(f"Give two words or one file. Put a phrase in quotes. Received: {' '.join(inputs)}.")
    if len(languages := split_languages(language)) > 2:
        raise InputError(f"`language` has too many languages. Expected: at most 2. Received: {language}.")
    pair = _resolve_words([vectors[languages[0]], vectors[languages[-1]]], inputs, options)
    results = score_pairs(vectors, [pair], *languages, **options)
    if options.keys() == {"space"}:
        return print_ranking([(results["similarity"][0],)])
    for name, [value] in results.items():
        print(name, "" if value is None else value, sep="\t")


def run_extend_ratings(
    norms: str, file: str, source: str, model: str, revision: str | None, space: str, **options: Any
) -> None:
    """Learn ratings from a table of norms, and estimate them for a word list in any of the model's languages."""
    from ..ratings import extend_ratings
    from ..spreadsheets import read_norms
    from ..stimuli import score_words
    from ..word_files import ScoredTable, read_word_columns

    vectors, target = load_word_model(model, revision, source), options.get("target") or source
    norm_columns, compose = (options.get("ratings", ()), options.get("word_column")), options.get("compose", True)
    try:
        ratings_by_name = read_norms(norms, *norm_columns, options["encoding"], options.get("norms_sheet"))
    except InputError as error:  # --sheet belongs to the word list
        raise InputError(str(error).replace("`sheet`", "`norms_sheet`")) from None
    table, word_columns = read_word_columns(file, None, [target], options)
    fitted = {}
    for name, ratings in ratings_by_name.items():
        norm = fitted[name] = extend_ratings(vectors, ratings, source, space=space, compose=compose)
        logger.info(
            f"{name}: learned from {len(norm.ratings) - len(norm.left_out):,} words. Cross-validated in {source}: "
            f"r = {norm.correlation:.3f}, rho = {norm.rank_correlation:.3f}, RMSE = {norm.error:.3g}."
        )
        if norm.left_out:
            logger.info(f"{name}: left out the words that the vocabulary lacks: {format_word_list(norm.left_out)}")
    results: dict[str, list[Any]] = {}
    for suffix, column in zip(("",) if len(word_columns) == 1 else "12", word_columns, strict=True):
        words = vectors.text[target].tokenizer.restore_case(table.get_column_texts(column))
        scores = score_words(vectors, words, target, vectors=False, compose=compose)
        columns = {name: scores[name] for name in ("status", "parts")}
        for name, norm in fitted.items():
            columns |= norm.columns(words, target, name)
        results |= {name + suffix: values for name, values in columns.items()}
    scored = ScoredTable(table, word_columns, results)
    scored.log_summary()
    scored.write_file(options.get("output"))


def _add_table_options(add: AddArgument, column_nargs: int | str) -> None:
    add("--output", help="a .csv, .tsv or .xlsx file for a list's results (default: CSV on standard output)")
    add("--columns", nargs=column_nargs, metavar="COLUMN", help="where the words are: by name, or by index from 1")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the word list has a header")
    add("--sheet", help="the word list's sheet, if its workbook has several")
    add("--no-compose", dest="compose", action="store_false", help="do not compose unknown words from their subwords")
    parsing.add_encoding_option(add)
    parsing.add_model_options(add, accepts_vector_file=True)


def _add_space_option(add: AddArgument) -> None:
    add("--space", choices=SPACES, default=parsing.DEFAULT_SPACE, help="the vectors to use")


def _add_ranking_arguments(add: AddArgument, default_topn: int) -> None:
    add("word", help="a word or a phrase, or a word list: .csv, .tsv, .txt or a workbook")
    add("--topn", type=parsing.parse_positive_integer, default=default_topn, help="the number of results")
    add("--forms", action="store_true", default=False, help="list inflected forms too, instead of one form per lemma")
    parsing.add_correct_option(add)
    _add_table_options(add, 1)


def add_neighbors_arguments(add: AddArgument) -> None:
    parsing.add_language_option(add)
    _add_space_option(add)
    add("--text", dest="space", action="store_const", const="text", help="short for --space text")
    add("--rare", action="store_true", help="also list rare words that are far rarer than the query")
    add("--candidates", metavar="FILE", help="rank only the words of this list")
    _add_ranking_arguments(add, get_default(WordVectors.most_similar, "topn"))


def add_translate_arguments(add: AddArgument) -> None:
    add("--source", required=True, metavar="LANGUAGE", help="the word's language")
    add("--target", required=True, metavar="LANGUAGE", help="the language to translate into")
    _add_ranking_arguments(add, get_default(GroundedVectors.translate, "topn"))


def _add_measure_options(add: AddArgument) -> None:
    add("--language", default=None, help="the words' language; for pairs across two, left to right, as in de-en")
    _add_table_options(add, "+")
    _add_space_option(add)
    add("--text", action="store_true", help="add the same measure before grounding")
    add("--shift", action="store_true", help="add how far grounding moved every word")
    add("--density", action="store_true", help="add every word's mean cosine to its ten nearest neighbors")
    add("--forms", action="store_true", help="include a word's inflected forms among those neighbors")
    add("--lemma", action="store_true", help="add every word's lemma")
    add("--frequency", action="store_true", help="add every word's Zipf frequency")
    parsing.add_correct_option(add)


def add_similarity_arguments(add: AddArgument) -> None:
    add("inputs", nargs="+", metavar="WORD|FILE", help="two words, or a list: CSV, TSV, xlsx or plain text")
    add("--all-pairs", action="store_true", help="the list has single words: compare every two of them")
    _add_measure_options(add)


def add_embed_arguments(add: AddArgument) -> None:
    add("file", help="the word list: CSV, TSV, xlsx or plain text")
    _add_measure_options(add)
    add("--no-vectors", dest="vectors", action="store_false", help="omit the vectors themselves")


def add_ratings_arguments(add: AddArgument) -> None:
    add("norms", help="a table of words and their ratings")
    add("file", help="the list of words or of pairs: CSV, TSV, xlsx or plain text")
    add("--source", required=True, metavar="LANGUAGE", help="the language of the norms")
    add("--target", metavar="LANGUAGE", help="the language of the word list (default: that of the norms)")
    add("--ratings", nargs="+", metavar="COLUMN", help="the norms' columns to learn, if there are several")
    add("--word-column", metavar="COLUMN", help="the norms' column of words, if it cannot be detected")
    add("--norms-sheet", metavar="SHEET", help="the norms' sheet, if their workbook has several")
    _add_table_options(add, "+")
    _add_space_option(add)


COMMANDS = {
    "neighbors": Command(run_neighbors, add_neighbors_arguments, "Schlange --language de --space visual"),
    "translate": Command(run_translate, add_translate_arguments, "Hund --source de --target ar"),
    "embed": Command(run_embed, add_embed_arguments, "stimuli.xlsx --language de --frequency --output vectors.csv"),
    "similarity": Command(run_similarity, add_similarity_arguments, "pairs.csv --language de-en --output scores.csv"),
    "extend-ratings": Command(run_extend_ratings, add_ratings_arguments, "norms.csv words.txt --source en --target de"),
}

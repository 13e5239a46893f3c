"""The view of one word: its neighbors in three spaces, its translations, its appearance, and a map."""

from contextlib import suppress
from typing import Any

import flask
import numpy as np

from ..errors import InputError
from ..pretrained import GroundedVectors
from .pages import USER_ERRORS, model_lock

_MAP_NEIGHBOR_COUNT = 6  # from each space
_MAP_HEIGHT, _MAP_MIN_WIDTH, _LINE_HEIGHT, _LETTER_WIDTH = 300, 480, 18, 8  # in pixels


def _lay_out_map(model: GroundedVectors, words: list[str], language: str) -> list[tuple[str, float, float]]:
    """Return every word with its x in percent and its y in pixels. A label moves down until it overlaps no other."""
    points = model.project_words({language: words})
    points = (points - points.min(0)) / (points.max(0) - points.min(0) + 1e-9) * (72, _MAP_HEIGHT) + (14, _LINE_HEIGHT)
    labels: list[tuple[str, float, float]] = []
    for word, (x, y) in sorted(zip(words, points.tolist(), strict=True), key=lambda item: item[1][1]):
        for other, other_x, other_y in labels:
            if abs(x - other_x) / 100 * _MAP_MIN_WIDTH < (len(word) + len(other) + 2) / 2 * _LETTER_WIDTH:
                y = max(y, other_y + _LINE_HEIGHT)
        labels.append((word, round(x, 1), round(y)))
    return labels


def describe_word(model: GroundedVectors, word: str, language: str) -> dict[str, Any]:
    """Collect everything that the page shows. What the model lacks, such as visual vectors, is omitted."""
    is_vector_file = not model.looks and np.array_equal(model.alignment, np.eye(len(model.alignment)))
    spaces = ("text",) if is_vector_file else ("text", "grounded")
    neighbors = {space: model.space(space, language).most_similar(word, forms=False) for space in spaces}
    description: dict[str, Any] = {"match": model[language].match(word), "neighbors": neighbors, "translations": {}}
    with suppress(InputError):
        description["visualness"] = model.visualness(word, language)
        attributes = description["attributes"] = model.get_top_attributes(word, language)
        neighbors["appearance"] = model.appearance[language].most_similar(word, forms=False) if attributes else []
    for target in (target for target in model.languages if target != language):
        with suppress(InputError):
            description["translations"][target] = model.translate(word, language, target)
    map_words = [word, *(neighbor for ranking in neighbors.values() for neighbor, _ in ranking[:_MAP_NEIGHBOR_COUNT])]
    return description | {"map": _lay_out_map(model, list(dict.fromkeys(map_words)), language)}


def _list_examples(model: GroundedVectors) -> list[tuple[str, str]]:
    examples = ("snake", "en"), ("Münze", "de"), ("برتقال", "ar")
    return [(word, language) for word, language in examples if language in model and word in model[language]]


def build_search_indexes(model: GroundedVectors) -> None:
    """Build the search indexes while the user types."""
    for word, language in _list_examples(model):
        with model_lock:
            describe_word(model, word, language)


def create_blueprint(model: GroundedVectors) -> flask.Blueprint:
    blueprint = flask.Blueprint("words", __name__)

    @blueprint.get("/")
    def show_word() -> str:
        word, language = (
            flask.request.args.get("word", "").strip(),
            flask.request.args.get("language", model.languages[0]),
        )
        if not word:
            return flask.render_template("words.html", language=language, examples=_list_examples(model))
        try:
            with model_lock:
                context = describe_word(model, word, language)
        except USER_ERRORS as error:
            context = {"error": f"{error} Check the spelling and the language."}
        return flask.render_template("words.html", word=word, language=language, **context)

    return blueprint

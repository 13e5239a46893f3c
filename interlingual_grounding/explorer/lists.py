"""The view of a pasted or uploaded list: its scores, its missing words, and the file that the command would write."""

import io
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import flask

from ..errors import InputError
from ..pretrained import GroundedVectors
from ..word_files import ScoredTable, score_file
from .pages import USER_ERRORS, Page, RecentResults, model_lock

_PAGE_SIZE, _MAX_COLUMNS, _RESULT_COUNT = 100, 40, 8
_FLAGS_BY_TASK = dict.fromkeys(("similarity", "all-pairs", "embed"), ("frequency", "lemma", "text"))


class _ScoredList(NamedTuple):
    table: ScoredTable
    form: dict[str, str]
    messages: list[str]


def _read_options(form: dict[str, str]) -> dict[str, Any]:
    """Convert the form's fields to the arguments of `score_file`."""
    task, language, second_language = (form.get(name, "") for name in ("task", "language", "second_language"))
    if task == "translate" and not second_language:
        raise InputError("Select the second language, into which to translate.")
    if second_language and task not in ("translate", "similarity"):
        raise InputError("Only translations and listed pairs have a second language. Set it to None.")
    if second_language:
        language = f"{language}-{second_language}"
    options: dict[str, Any] = {name: True for name in _FLAGS_BY_TASK.get(task, ()) if name in form}
    options |= {name: form[name] for name in ("sheet", "encoding") if form.get(name)}
    options |= {"header": form["header"] == "yes"} if form.get("header") else {}
    options |= {"vectors": "vectors" in form} if task == "embed" else {}
    options |= {"space": form.get("space", "grounded")} if task != "translate" else {}
    columns = [name.strip() for name in form.get("columns", "").split(",") if name.strip()]
    return options | {"task": task, "language": language, "columns": columns}


def _score_request(model: GroundedVectors, form: dict[str, str]) -> ScoredTable:
    upload, options = flask.request.files.get("file"), _read_options(form)
    with tempfile.TemporaryDirectory() as directory:
        if upload and upload.filename:
            suffix = Path(upload.filename).suffix
            upload.save(
                path := Path(directory, "upload" + (suffix if suffix[1:].isalnum() and len(suffix) < 9 else ""))
            )
        elif form.get("words", "").strip():
            (path := Path(directory, "list.txt")).write_text(form["words"], encoding="utf-8", newline="")
            options.pop("encoding", None)
        else:
            raise InputError("Paste a list, or choose a file.")
        try:
            with model_lock:
                return score_file(model, path, **options)
        except InputError as error:
            raise InputError(
                str(error).replace(directory + os.sep, "").replace("with `all_pairs`", "under Compute")
            ) from None


def create_blueprint(model: GroundedVectors) -> flask.Blueprint:
    blueprint, results = (
        flask.Blueprint("lists", __name__, url_prefix="/lists"),
        RecentResults[_ScoredList](_RESULT_COUNT),
    )

    @blueprint.get("")
    def show_form() -> str:
        return flask.render_template("lists.html", form=flask.request.args)

    @blueprint.post("")
    def score_list() -> Any:
        form = flask.request.form.to_dict()
        try:
            table = _score_request(model, form)
        except USER_ERRORS as error:
            return flask.render_template("lists.html", form=form, error=error), 400
        key = results.add_result(_ScoredList(table, form, flask.g.get("messages", [])))
        return flask.redirect(flask.url_for(".show_result", key=key, _anchor="results"), 303)

    @blueprint.get("/<key>")
    def show_result(key: str) -> str:
        table, form, flask.g.messages = results.get_result(key)
        page = Page(len(table), _PAGE_SIZE)
        rows = [table.get_row(index)[:_MAX_COLUMNS] for index in page.indices]
        return flask.render_template("lists.html", form=form, key=key, table=table, rows=rows, page=page)

    @blueprint.get("/<key>/results.<any(csv, xlsx):suffix>")
    def download_result(key: str, suffix: str) -> Any:
        with tempfile.TemporaryDirectory() as directory:
            try:
                results.get_result(key).table.write_file(path := Path(directory, f"results.{suffix}"))
            except InputError as error:
                flask.abort(400, str(error))
            return flask.send_file(io.BytesIO(path.read_bytes()), as_attachment=True, download_name=path.name)

    return blueprint

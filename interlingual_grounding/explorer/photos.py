"""The gallery of a directory, which is searched by words or by a photo."""

import hashlib
import io
import os
from pathlib import Path
from threading import Thread
from typing import Any

import flask
from werkzeug.exceptions import NotFound

from ..errors import InputError
from ..immutable import Array
from ..pretrained import GroundedVectors
from .pages import USER_ERRORS, Page, RecentResults, model_lock

_PAGE_SIZE, _LABEL_COUNT, _UPLOAD_COUNT = 48, 3, 100
_THUMBNAIL_SIZE, _LARGE_SIZE = 360, 1600


class _Gallery:
    """A directory's index, which a thread builds. Requests name a photo by a key, and never by its path."""

    def __init__(self, model: GroundedVectors, directory: Path) -> None:
        self.directory, self.progress, self.error = directory, (0, 0), ""
        self.index: Any = None
        self._rows_by_key: dict[str, int] = {}
        Thread(target=self._build_index, args=[model], daemon=True).start()

    @property
    def is_indexing(self) -> bool:
        return self.index is None and not self.error

    def _build_index(self, model: GroundedVectors) -> None:
        try:
            index = model.index_images(self.directory, lambda *counts: setattr(self, "progress", counts))
        except Exception as error:  # the page must stop waiting, whatever the cause
            self.error = str(error) or type(error).__name__
            return
        self._rows_by_key = {self.get_key(path): row for row, path in enumerate(index.paths)}
        self.index = index

    @staticmethod
    def get_key(path: str | Path) -> str:
        return hashlib.sha256(os.fsencode(os.path.normpath(path))).hexdigest()[:16]

    def get_row(self, key: str) -> int:
        if key not in self._rows_by_key:
            raise NotFound("The directory has no such photo. Select one in the gallery.")
        return self._rows_by_key[key]

    def get_name(self, path: str | Path) -> str:
        return os.fsencode(os.path.relpath(path, self.directory)).decode(errors="replace")


def _list_images(model: GroundedVectors, gallery: _Gallery, language: str, image: Array | None) -> dict[str, Any]:
    """Return the requested page of all photos, in the order of the search if there is one."""
    index, query = gallery.index, flask.request.args.get("query", "").strip()
    page = Page(len(index.paths), _PAGE_SIZE)
    if image is not None:
        ranking = index.rank_images(image, page.indices.stop)
    elif query:
        ranking = index.search(query, language, page.indices.stop)
    else:
        ranking = [(path, None) for path in index.paths[: page.indices.stop]]
    ranking = ranking[page.indices.start :]
    keys = [gallery.get_key(path) for path, _ in ranking]
    labels = model.predict_labels(index.features[list(map(gallery.get_row, keys))], language, _LABEL_COUNT)
    names, scores = [gallery.get_name(path) for path, _ in ranking], [score for _, score in ranking]
    return {"page": page, "photos": list(zip(keys, names, scores, labels, strict=True))}


def create_blueprint(model: GroundedVectors, directory: Any) -> flask.Blueprint:
    blueprint, uploads = flask.Blueprint("photos", __name__, url_prefix="/photos"), RecentResults[Array](_UPLOAD_COUNT)
    gallery = _Gallery(model, directory) if directory else None

    def get_gallery() -> _Gallery:
        if gallery is None:
            raise NotFound("The server was started without --image-directory.")
        return gallery

    def render_gallery(**context: Any) -> str:
        return flask.render_template("photos.html", gallery=gallery, **context)

    @blueprint.get("")
    def show_gallery() -> str:
        arguments, language = flask.request.args, flask.request.args.get("language", model.languages[0])
        if gallery is None or gallery.index is None:
            return render_gallery(language=language, error=gallery and gallery.error)
        image = uploads.get_result(arguments["upload"]) if "upload" in arguments else None
        if "similar" in arguments:
            image = model.encode_images(gallery.index.features[gallery.get_row(arguments["similar"])])
        try:
            with model_lock:
                return render_gallery(language=language, **_list_images(model, gallery, language, image))
        except USER_ERRORS as error:
            return render_gallery(language=language, error=f"{error} Check the spelling and the language.")

    @blueprint.post("")
    def search_by_upload() -> Any:
        upload, language = flask.request.files.get("photo"), flask.request.form.get("language", model.languages[0])
        try:
            key = uploads.add_result(model.encode_images(upload.read() if upload else b""))
        except InputError as error:
            message = str(error).replace("the image at position 0", "the file")
            return render_gallery(language=language, error=f"{message} Choose a photo, such as a JPEG or HEIC."), 400
        return flask.redirect(flask.url_for(".show_gallery", upload=key, language=language), 303)

    @blueprint.post("/index")
    def rebuild_index() -> Any:
        nonlocal gallery
        if not get_gallery().is_indexing:
            gallery = _Gallery(model, directory)
        return flask.redirect(flask.url_for(".show_gallery"), 303)

    @blueprint.get("/progress")
    def get_progress() -> Any:
        finished_count, total = get_gallery().progress
        return {"is_indexing": get_gallery().is_indexing, "finished": finished_count, "total": total}

    @blueprint.get("/<key>.jpg")
    def send_thumbnail(key: str) -> Any:
        row, index = get_gallery().get_row(key), get_gallery().index
        if not Path(index.paths[row]).resolve().is_relative_to(directory.resolve()):
            raise NotFound("This is a link to a file outside the directory, which is not served.")
        try:
            data = index.create_thumbnail(row, _LARGE_SIZE if "large" in flask.request.args else _THUMBNAIL_SIZE)
        except (InputError, OSError) as error:
            raise NotFound(f"The photo can no longer be read: {error}.") from None
        return flask.send_file(io.BytesIO(data), "image/jpeg", max_age=60)

    return blueprint

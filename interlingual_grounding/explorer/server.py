"""The explorer's Flask application, and the checks that keep other hosts and other sites out of it."""

import logging
import socket
from pathlib import Path
from threading import Thread
from typing import Any

import flask
from werkzeug.exceptions import Forbidden, HTTPException, RequestEntityTooLarge, SecurityError
from werkzeug.serving import make_server

from .. import limits
from ..errors import InputError
from ..files import StrPath
from ..pretrained import GroundedVectors
from ..progress import logger
from . import lists, photos, words

_HOST = "127.0.0.1"
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _check_origin() -> None:
    """Refuse requests from other sites, except for a link that the user follows. Flask checks the Host header."""
    request = flask.request
    is_other_origin = request.origin is not None and request.origin != request.host_url.rstrip("/")
    is_other_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    if is_other_origin or (is_other_site and not is_link):
        raise Forbidden("The request came from another site.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_RESPONSE_HEADERS)
    return response


def _render_http_error(error: HTTPException) -> Any:
    if isinstance(error, SecurityError):  # without a trusted host, Flask cannot build the page's links
        return error
    message = error.description
    if isinstance(error, RequestEntityTooLarge):
        message = f"An upload is limited to {limits.UPLOAD_BYTES >> 20} MB. Use the command line for a larger file."
    return flask.render_template("error.html", title=error.name, error=message), error.code


def _collect_message(record: logging.LogRecord) -> bool:
    """Show the library's messages, such as the words that it skipped, on the page that caused them."""
    if not flask.has_request_context():
        return True
    flask.g.setdefault("messages", []).append(record.getMessage())
    return False


def create_app(model: GroundedVectors, image_directory: StrPath | None = None) -> flask.Flask:
    """Create the application. With `image_directory`, a thread starts to index its photos."""
    app = flask.Flask(__name__)
    sizes = dict.fromkeys(("MAX_CONTENT_LENGTH", "MAX_FORM_MEMORY_SIZE"), limits.UPLOAD_BYTES)
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], **sizes)
    app.jinja_env.globals["languages"] = model.languages
    app.before_request(_check_origin)
    app.after_request(_add_headers)
    app.register_error_handler(HTTPException, _render_http_error)
    app.register_blueprint(words.create_blueprint(model))
    app.register_blueprint(lists.create_blueprint(model))
    app.register_blueprint(photos.create_blueprint(model, image_directory and Path(image_directory).expanduser()))
    logger.addFilter(_collect_message)
    return app


def serve_explorer(model: GroundedVectors, image_directory: StrPath | None = None, port: int = 7860) -> None:
    """Serve the explorer on loopback until the process is interrupted."""
    if image_directory is not None and not Path(image_directory).expanduser().is_dir():
        raise InputError(f"`image_directory` must be a directory. Received: {image_directory}.")
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another `port`.") from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # its line for every request would contain the queries
    with listener:
        server = make_server(_HOST, port, create_app(model, image_directory), threaded=True, fd=listener.fileno())
        Thread(target=words.build_search_indexes, args=[model], daemon=True).start()
        print(f"Open http://{_HOST}:{listener.getsockname()[1]}/ in your browser. Ctrl-C stops the server.", flush=True)
        server.serve_forever()

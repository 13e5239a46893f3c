"""A page in the browser for a model's words, word lists and photos. It only presents results of the public API."""

from .server import create_app, serve_explorer

__all__ = ["create_app", "serve_explorer"]

"""Distill a language's text and visual embeddings from teacher models and a sense dictionary."""

from .new_language import add_language, distill_vectors

__all__ = ["add_language", "distill_vectors"]

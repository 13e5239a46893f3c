"""The SQLite cache that the teachers and the image encoders use."""

import pytest

from interlingual_grounding.cache import BlobCache


def test_cache_keeps_latest_value_after_reopening(tmp_path):
    with BlobCache(tmp_path / "cache.sqlite", "items") as cache:
        cache.put_many([(b"key", b"old"), (b"key", b"new")])
    with BlobCache(tmp_path / "cache.sqlite", "items") as cache:
        assert (cache.get(b"key"), cache.get(b"missing")) == (b"new", None)


def test_interrupted_put_many_stores_nothing(tmp_path):
    def generate_items():
        yield b"key", b"value"
        raise KeyboardInterrupt

    with BlobCache(tmp_path / "cache.sqlite", "items") as cache:
        with pytest.raises(KeyboardInterrupt):
            cache.put_many(generate_items())
        assert cache.get(b"key") is None

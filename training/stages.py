"""A cache of the build's stages, so that a changed setting repeats only the stages that depend on it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import interlingual_grounding as ig
from interlingual_grounding.files import compute_digest, write_atomically
from interlingual_grounding.progress import logger


def compute_source_digest() -> str:
    """Hash the code and the core glossary. The settings are excluded, since every stage names those that it uses."""
    package_directory, directory = Path(ig.__file__).parent, Path(__file__).parent
    paths = [path for name in ("distill", "tokenization", "vectors") for path in package_directory.glob(f"{name}/*.py")]
    paths += [*directory.glob("*.py"), *directory.glob("*.tsv")]
    return compute_digest([path.read_text(encoding="utf-8") for path in sorted(paths) if path.name != "config.py"])


@dataclass(frozen=True)
class StageCache:
    """Pickles the latest result of every stage in `directory`. `inputs` identifies all that the stages share."""

    directory: Path
    inputs: Any

    def run_stage[T](self, name: str, settings: Any, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, from the cache if `inputs` and `settings` are unchanged."""
        path = self.directory / f"{name}.{compute_digest([self.inputs, repr(settings)])}.pickle"
        if not path.exists():
            logger.info(f"Computing the stage {name}.")
            data = pickle.dumps(compute())
            for stale_path in self.directory.glob(f"{name}.*"):
                stale_path.unlink()
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(data)
        result: T = pickle.loads(path.read_bytes())
        return result

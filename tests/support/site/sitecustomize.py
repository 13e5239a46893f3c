"""Keeps `datasets` from asking its viewer service, in the tests and in their subprocesses, without importing it."""

import sys
from importlib.machinery import PathFinder


class WithoutViewer:
    def find_spec(self, name, path, target=None):
        if name != "datasets.config":
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), setattr(module, "USE_PARQUET_EXPORT", False))
        return spec


sys.meta_path.insert(0, WithoutViewer())

"""Caption datasets, their image features, and batching."""

from .captions import CaptionSet
from .loading import Dataset, load_captions
from .planning import DEFAULT_DATASET, DataSettings
from .preparation import prepare

__all__ = ["DEFAULT_DATASET", "CaptionSet", "DataSettings", "Dataset", "load_captions", "prepare"]

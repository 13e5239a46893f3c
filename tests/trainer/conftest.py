import pytest

import interlingual_grounding as ig


@pytest.fixture
def train_model(tmp_path, tables):
    """Train for two epochs of six steps on the English demo, in `tmp_path / name`."""

    def train(name="run", dataset="demo", **options):
        return ig.train(dataset, output=tmp_path / name, **{"vectors": {"en": tables["en"]}, "epochs": 2} | options)

    return train

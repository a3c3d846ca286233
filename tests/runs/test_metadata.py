from pathlib import Path

import pytest

from capsnet import Config
from capsnet.data import DatasetInfo
from capsnet.runs.metadata import RunMetadata


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"epoch": 50}, True),
        ({"epoch": 10}, False),
        ({"model": "compact", "epoch": 10}, True),
        ({"preset": "fast", "steps": 3200}, True),
        ({"preset": "fast", "steps": 400}, False),
    ],
)
def test_format_2_has_a_default_length_if_it_is_that_of_its_release(settings, expected):
    stored = RunMetadata(Config(**settings), DatasetInfo((8, 8, 1), ()), "hash", "id").to_dict()
    del stored["default_length"]
    assert RunMetadata.from_dict(stored, Path("r")).has_default_length == expected

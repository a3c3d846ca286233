import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from capsnet import UserError
from tests.support.reading import read_path
from tests.support.writers import write_bytes


class DirectoryCreator:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_cannot_run_code():
    write_bytes("set.pkl", pickle.dumps({"X": np.array([DirectoryCreator()]), "y": [0]}))
    with pytest.raises(UserError, match=r"set\.pkl refers to .*mkdir"):
        read_path("set.pkl")
    assert not Path("ran").exists()

import bz2

import numpy as np

from tests.support.reading import (
    assert_split_equal,
    read_path,
)
from tests.support.writers import write_bytes


def test_usps_omitted_pixels_are_mid_gray():
    write_bytes("usps.t.bz2", bz2.compress(b"10 1:-1 2:1 256:0.5\r\n\r\n1 17:-1\n"))
    expected = np.full((2, 256), 128)
    expected[0, [0, 1, 255]], expected[1, 16] = [0, 255, 191], 0
    assert_split_equal(read_path("usps.t.bz2").splits["test"], expected, [9, 0])

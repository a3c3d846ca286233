import numpy as np
import pytest

from capsnet import UserError
from tests.support.reading import read_path
from tests.support.writers import create_noise, write_image


def test_one_color_image_among_many_gray_ones_keeps_its_color():
    for number in range(402):
        write_image(f"set/{number:03}.png", create_noise(4, 4))
    write_image("set/001.png", np.full((4, 4, 3), [255, 0, 0], np.uint8))
    assert read_path("set").splits["train"].arrays()[0][1, 0, 0].tolist() == [255, 0, 0]


def write_mixed_depths(deep_level):
    for index in range(402):
        write_image(f"set/{index:03}.png", np.full((4, 4), 100, np.uint8))
    write_image("set/001.png", np.full((4, 4), deep_level, np.uint16))


def test_8_bit_files_are_scaled_to_one_16_bit_file_among_them():
    write_mixed_depths(40_001)
    dataset = read_path("set")
    assert dataset.splits["train"].arrays()[0][:2, 0, 0, 0].tolist() == [25_700, 40_001]
    assert dataset.info.value_range == (0, 65535)


def test_12_bit_files_among_8_bit_ones_are_refused():
    write_mixed_depths(4000)
    with pytest.raises(UserError, match=r"different scales: .*001\.png is uint16"):
        read_path("set")

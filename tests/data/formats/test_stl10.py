from tests.support.reading import assert_split_equal, read_path
from tests.support.writers import create_noise, write_bytes


def test_stl10_is_column_major():
    images = create_noise(2, 96, 96, 3)
    write_bytes("set/train_X.bin", b"".join(image.tobytes(order="F") for image in images))
    write_bytes("set/train_y.bin", bytes([1, 10]))
    assert_split_equal(read_path("set").splits["train"], images, [0, 9])

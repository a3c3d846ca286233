import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from capsnet.data import Split, shuffle_batch


def create_numbered_split(count=50):
    """Each image's pixels, and its label, are its row number."""
    rows = np.arange(count)
    images = np.broadcast_to(rows[:, None, None, None], (count, 6, 6, 1)).astype(np.uint8)
    return Split(images, rows[:, None].astype(np.int32), count)


@pytest.mark.parametrize(("allow", "sizes"), [(False, [4, 4]), (True, [4, 4, 2])])
def test_shuffle_batch_final_batch(allow, sizes):
    batches = list(
        shuffle_batch([np.arange(10), -np.arange(10)], 4, allow_smaller_final_batch=allow)
    )
    assert [len(x) for x, _ in batches] == sizes
    assert all((x == -y).numpy().all() for x, y in batches)


@pytest.mark.parametrize(("arguments", "mixing"), [({}, 320), ({"min_after_dequeue": 50}, 50)])
def test_shuffle_batch_mixes_as_far_as_min_after_dequeue(arguments, mixing):
    batches = shuffle_batch(tf.data.Dataset.range(5000), 10, seed=0, **arguments)
    order = np.concatenate(list(batches))
    assert sorted(order) == list(range(5000))
    assert mixing <= (order - np.arange(5000)).max() < mixing + 10


def test_shuffle_batch_reads_no_further_ahead_than_its_capacity():
    read = []
    stream = tf.data.Dataset.from_generator(
        lambda: (read.append(n) or n for n in itertools.count()),
        output_signature=tf.TensorSpec((), tf.int64),
    )
    batches = iter(shuffle_batch(stream, 10, capacity=100, min_after_dequeue=40, num_threads=3))
    for taken in range(1, 30):
        next(batches)
        assert 40 - 1 <= len(read) - 10 * taken <= 100


def test_shuffle_batch_refuses_a_capacity_below_its_minimum():
    with pytest.raises(ValueError, match="capacity"):
        shuffle_batch(np.arange(9), 2, capacity=4, min_after_dequeue=4)


def test_a_split_gives_arrays_batches_and_endless_batches():
    split = create_numbered_split(5)
    images, labels = split.arrays()
    assert images.shape == (5, 6, 6, 1) and labels.tolist() == [0, 1, 2, 3, 4]
    assert_array_equal(split.arrays(one_hot=True)[1], np.eye(5))
    assert [labels.tolist() for _, labels in split.batches(2)] == [[0, 1], [2, 3], [4]]

    def sample_labels(seed):
        return np.concatenate([y for _, y in itertools.islice(split.endless_batches(3, seed), 5)])

    assert [sorted(epoch) for epoch in sample_labels(0).reshape(3, 5).tolist()] == [
        [0, 1, 2, 3, 4]
    ] * 3
    assert sample_labels(0).tolist() == sample_labels(0).tolist() != sample_labels(1).tolist()

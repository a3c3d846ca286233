import numpy as np
import pytest

from capsnet.data import Split
from capsnet.data.sampling import BatchSampler


def create_sampler(count, batch_size, seed=0, streamed=False):
    split = Split(np.zeros((count, 2, 2, 1), np.uint8), np.zeros((count, 1), int), 1, streamed)
    return BatchSampler(split, batch_size, seed)


@pytest.mark.parametrize("streamed", [False, True])
def test_each_epoch_has_every_example_once_in_a_new_order(streamed):
    sampler = create_sampler(50, 20, streamed=streamed)
    first, second = np.concatenate(list(map(sampler.get_indices, range(5)))).reshape(2, 50).tolist()
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second != sorted(second)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_batch_depends_only_on_the_seed_and_the_step(streamed):
    first, same, other = (create_sampler(50, 16, seed, streamed) for seed in (0, 0, 1))
    first.get_indices(20)
    assert first.get_indices(7).tolist() == same.get_indices(7).tolist()
    assert first.get_indices(7).tolist() != other.get_indices(7).tolist()


def test_a_batch_may_be_larger_than_the_data():
    assert np.bincount(create_sampler(5, 15).get_indices(1)).tolist() == [3] * 5


def test_a_streamed_batch_mixes_a_file_that_is_sorted_by_class():
    assert len(set(create_sampler(100_000, 128, streamed=True).get_indices(0) // 1000)) > 50

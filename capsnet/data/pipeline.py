"""`shuffle_batch`: TensorFlow 1's shuffling queue, as a `tf.data` pipeline."""

from typing import Any

from capsnet.backend.startup import import_tensorflow


def shuffle_batch(
    examples: Any,
    batch_size: int,
    capacity: int | None = None,
    min_after_dequeue: int | None = None,
    num_threads: int = 1,
    allow_smaller_final_batch: bool = False,
    seed: int | None = None,
) -> Any:
    """Return shuffled batches from a stream, with the arguments of TensorFlow 1's queue.

    Args:
        examples: a `tf.data.Dataset` of single examples, or arrays with one example a row.
        batch_size: examples in a batch.
        capacity: the maximum number of examples held at once. Default: 64 batches.
        min_after_dequeue: the minimum number left to shuffle after a batch is taken, until the
            stream ends. Default: 32 batches, or half a smaller capacity.
        num_threads: threads that assemble batches. The order does not depend on it.
        allow_smaller_final_batch: whether the examples left at the end make a batch.
        seed: fixes the order.

    Returns:
        A `tf.data.Dataset` of batches.
    """
    tf = import_tensorflow("shuffle_batch")
    if capacity is None:
        capacity = max(64 * batch_size, (min_after_dequeue or 0) + batch_size)
    if min_after_dequeue is None:
        min_after_dequeue = min(32 * batch_size, capacity // 2)
    if not 0 <= min_after_dequeue < capacity:
        raise ValueError(
            f"min_after_dequeue ({min_after_dequeue}) must be below capacity ({capacity})."
        )
    if not isinstance(examples, tf.data.Dataset):
        arrays = tuple(examples) if isinstance(examples, list) else examples
        examples = tf.data.Dataset.from_tensor_slices(arrays)

    buffer_size = min(min_after_dequeue + batch_size, capacity)
    spare_batches = (capacity - buffer_size) // batch_size
    # Batches being assembled count against the capacity too.
    threads = min(num_threads, spare_batches)
    batches = examples.shuffle(buffer_size, seed).batch(
        batch_size,
        drop_remainder=not allow_smaller_final_batch,
        num_parallel_calls=threads or None,
        deterministic=True if threads else None,
    )
    return batches.prefetch(spare_batches - threads)

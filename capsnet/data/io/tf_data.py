"""Disabling `tf.data`'s autotuner."""

from typing import Any

from capsnet.backend.startup import import_tensorflow


def disable_autotune(dataset: Any) -> Any:
    """Return the `tf.data.Dataset` `dataset` with autotuning disabled.

    The autotuner's thread can sleep past the iterator's end, which blocks exit for a minute.
    """
    options = import_tensorflow().data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)

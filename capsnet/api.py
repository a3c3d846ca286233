"""The Python entry points that run a model. The command line is a thin caller of these.

Each selects the backend before it imports its implementation, because Keras fixes its backend
on import.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_dir

from capsnet.backend.hardware import has_nvidia_driver
from capsnet.backend.startup import (
    enable_compilation_cache,
    initialize_backend,
    select_backend,
    wrap_out_of_memory_errors,
)
from capsnet.config.schema import Config
from capsnet.runs.arrays import save_array_dataset

if TYPE_CHECKING:
    from capsnet.inference.predictor import Predictor

type PathLike = str | os.PathLike[str]


@wrap_out_of_memory_errors()
def train(
    config: Config, strategy: Any = None, *, arrays: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train or resume a run, then test its best checkpoint once.

    Args:
        config: The run's settings.
        strategy: A `tf.distribute.Strategy` to use in place of the automatic choice.
        arrays: Data in memory to use as the dataset, under the keys of an `.npz` dataset, such as
            `x_train` and `y_train`. A copy is kept in `<logdir>/.arrays/`, so that the run can
            be resumed, evaluated and exported like any other.

    Returns:
        The contents of `metrics.json`.
    """
    config = _initialize_config(config)
    if arrays is not None:
        config = config.replace(
            dataset=save_array_dataset(arrays, Path(config.logdir).expanduser())
        )
    from capsnet.training.job import train_run

    return train_run(config, strategy)


@wrap_out_of_memory_errors()
def evaluate(
    config: Config | PathLike, checkpoint: str = "best", tta: bool = False, **options: Any
) -> dict[str, Any]:
    """Evaluate a run on its own test split, or on `config.dataset`.

    Args:
        config: A run's name or path, or a config that identifies it. Several runs, joined by
            commas, are an ensemble.
        checkpoint: "best" or "latest".
        tta: Whether to use test-time augmentation.
        **options: The other flags of the `eval` command, by name.

    Returns:
        The metrics, as `eval --json` prints them.
    """
    config = _initialize_config(config)
    from capsnet.evaluation.runs import evaluate_run

    return evaluate_run(config, checkpoint, tta, **options)


def load(run: PathLike, checkpoint: str = "best", **settings: Any) -> Predictor:
    """Load a trained model for inference.

    Args:
        run: A run's name or path, or the path of a packed file.
        checkpoint: "best" or "latest".
        **settings: Settings such as `logdir`, or `bits` for post-training quantization.

    Returns:
        A `Predictor`, which has `predict`, `reconstruct` and `inspect`.
    """
    config = _initialize_config(Config(run=run, **settings))
    from capsnet.inference.saved_run import SavedRun

    return SavedRun.find(config, checkpoint).create_predictor()


@wrap_out_of_memory_errors()
def export(
    config: Config | PathLike,
    format: str,
    output: PathLike | None = None,
    int8: bool = False,
    overwrite: bool = False,
    checkpoint: str = "best",
    native_ops: bool = False,
) -> dict[str, Any]:
    """Export a run's classifier, then reload the export and verify it.

    Args:
        config: A run's name or path, or a config that identifies it.
        format: One of the choices of `export --format`.
        output: The path to write. Default: in `exports/` in the run.
        int8: For "litert": apply int8 post-training quantization.
        overwrite: Whether to replace an earlier export.
        checkpoint: "best" or "latest".
        native_ops: Whether to use only native convolutions, and no control flow.

    Returns:
        The size, accuracy and speed of the export and of the original.
    """
    config = _initialize_config(config)
    from capsnet.exporters.job import export_run

    return export_run(config, format, output, int8, overwrite, checkpoint, native_ops)


@wrap_out_of_memory_errors()
def report(
    config: Config | PathLike,
    checkpoint: str = "best",
    output: PathLike | None = None,
    split: str = "test",
    perturb_class: str | None = None,
    perturb_image: str | None = None,
) -> dict[str, Any]:
    """Write a run's figures, `report.html` and `report.json`.

    Args:
        config: A run's name or path, or a config that identifies it.
        checkpoint: "best" or "latest".
        output: The directory to write. Default: `report/` in the run.
        split: "test" or "valid".
        perturb_class: The name or index of the class whose capsule is perturbed.
        perturb_image: The image to perturb: a file, or its index in the split.

    Returns:
        The contents of `report.json`.
    """
    config = _initialize_config(config)
    from capsnet.reporting.job import write_report

    return write_report(config, checkpoint, output, split, perturb_class, perturb_image)


def _initialize_config(config: Config | PathLike) -> Config:
    """Return `config` as a `Config`, with its backend imported."""
    config = config if isinstance(config, Config) else Config(run=config)
    select_backend(config.backend)
    if has_nvidia_driver():
        enable_compilation_cache(
            Path(config.cache_dir or user_cache_dir("capsnet")).expanduser() / "xla"
        )
    initialize_backend()
    return config

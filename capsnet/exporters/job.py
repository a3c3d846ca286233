"""The export job: write a draft, reload and verify it, and only then install it."""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.config.schema import Config
from capsnet.data import Split
from capsnet.errors import UserError
from capsnet.evaluation.splits import load_test_split, load_training_dataset
from capsnet.exporters.destination import Destination, list_files
from capsnet.exporters.formats import get_export_format
from capsnet.exporters.formats.base import ExportInput, Scorer
from capsnet.exporters.verification import (
    Measurement,
    compute_max_difference,
    measure_scorer,
    verify_export,
)
from capsnet.inference.saved_run import SavedRun, create_frozen_predictor
from capsnet.models.base import MULTILABEL_THRESHOLD
from capsnet.utils import progress

_CALIBRATION_IMAGE_COUNT = 200


def export_run(
    config: Config,
    format: str,
    output: str | os.PathLike[str] | None = None,
    int8: bool = False,
    overwrite: bool = False,
    checkpoint: str = "best",
    native_ops: bool = False,
) -> dict[str, Any]:
    """Export the run that `config` identifies. See `capsnet.export` for arguments and result."""
    export_format = get_export_format(format)
    if int8 and not export_format.supports_int8:
        raise UserError(f"--int8 needs --format litert. To quantize {format}, use --bits.")
    export_format.check_requirements(format)
    saved = SavedRun.find(config, checkpoint)
    info = saved.metadata.dataset_info
    if saved.is_packed or not info.class_names:
        raise UserError(f"{saved.run.path} is not the run of a classifier, which export needs.")
    destination = Destination.from_output(saved, export_format, output, int8)
    destination.check_writable(overwrite)
    split, _ = load_test_split(saved)
    calibration_images = _load_calibration_images(saved, split) if int8 else None

    destination.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.path.parent) as directory:
        draft = Path(directory) / f"model{export_format.suffix}"
        model = saved.load_model()
        metadata = dataclasses.replace(saved.metadata, config=saved.config)
        export_format.write(draft, ExportInput(model, metadata, calibration_images, native_ops))
        predictor = create_frozen_predictor(model, saved.config)

        def measure_split(scorer: Scorer, subject: str) -> Measurement:
            return measure_scorer(scorer, split, info, predictor.batch_size, f"Scoring {subject}")

        original = expected = measure_split(predictor.predict, "the run")
        actual = measure_split(export_format.load(draft), "the export")
        verify_export(expected, actual, info, int8 or bool(saved.config.activation_bits))
        if saved.is_post_training_quantized:  # the report then shows the cost of quantization
            original = measure_split(saved.as_trained().create_predictor().predict, "the original")
        byte_count = sum((draft / name).stat().st_size for name in list_files(draft))
        destination.install_draft(draft, _describe_interface(saved))
    return {
        "format": format,
        "path": str(destination.path),
        "examples": len(split),
        "original": _summarize_measurement(original, 4 * model.encoder.count_params()),
        "export": _summarize_measurement(actual, byte_count),
        "largest_score_difference": compute_max_difference(expected, actual),
    }


def _load_calibration_images(saved: SavedRun, scored_split: Split) -> np.ndarray:
    try:
        split = load_training_dataset(saved).splits["train"]
    except UserError:
        if not saved.has_other_dataset:
            raise
        progress.log_warning(
            f"The run's training data ({saved.metadata.config.dataset}) is missing or has changed, "
            f"so --int8 is calibrated on the images of {saved.config.dataset} that are scored."
        )
        split = scored_split
    return split.sample_evenly(_CALIBRATION_IMAGE_COUNT).arrays()[0]


def _describe_interface(saved: SavedRun) -> dict[str, Any]:
    """Return what a caller of the export needs to know, as JSON values."""
    info = saved.metadata.dataset_info
    min_value, max_value = info.value_range
    if info.is_multilabel:
        rule = f"every class whose score is over {MULTILABEL_THRESHOLD} is predicted"
    elif info.labels_per_image > 1:
        rule = f"the {info.labels_per_image} largest scores are the prediction"
    else:
        rule = "the largest score is the prediction"
    return info.to_dict() | {
        "resize": saved.config.resize,
        "input": "float32 [batch, height, width, channels], in the dataset's own units, "
        f"from {min_value:g} to {max_value:g}",
        "output": f"float32 [batch, classes]; {rule}",
    }


def _summarize_measurement(measurement: Measurement, byte_count: int) -> dict[str, float]:
    return {
        "bytes": byte_count,
        "accuracy": measurement.accuracy,
        "latency_ms": round(measurement.latency_ms, 2),
        "images_per_second": round(measurement.images_per_second),
    }

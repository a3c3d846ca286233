"""What training writes as it runs: TensorBoard summaries, CSV rows and reconstructions."""

from typing import Any

import numpy as np
from keras import ops

from capsnet.backend.functions import compile_function
from capsnet.backend.kernels import Tensor
from capsnet.config.options.training import AugmentationOptions
from capsnet.config.schema import RESULT_SETTINGS
from capsnet.data.augmentation import apply_augmentation, sample_augmentation
from capsnet.evaluation.metrics import Metrics
from capsnet.evaluation.routing import RoutingStatistics
from capsnet.evaluation.summary import get_summary_scalars
from capsnet.inference.predictor import Predictor
from capsnet.models import CapsuleModel
from capsnet.runs.results import ResultsDirectory, get_column_name
from capsnet.training.context import TrainingContext
from capsnet.training.schedule import Schedule
from capsnet.training.state import TrainerState
from capsnet.training.summaries import SummaryWriter
from capsnet.utils.background import JobQueue
from capsnet.visualization.grids import image_grid
from capsnet.visualization.previews import render_examples, render_normalized, stretch_false_colors
from capsnet.visualization.projector import save_projector_files
from capsnet.visualization.reconstructions import sample_images, save_reconstructions

_DIAGNOSTIC_EXAMPLE_COUNT = 256
_MAX_HISTOGRAM_VALUES = 20_000
# However long a run is, it writes no more of these, which bounds its size.
_MAX_IMAGE_SUMMARIES, _MAX_DIAGNOSTICS = 300, 100
_CLIPPING_TOLERANCE = 1.000001


class TrainingLogger:
    """Collects values from the model on the calling thread, and writes them through `queue`.

    Args:
        context: The run and its dataset.
        results: Its results directory, whose curves are reset to those in `state`.
        state: The trainer's state, in which the curves are kept.
        schedule: The run's length and logging interval.
        predictor: Runs the model under training.
        queue: Executes the writes.
    """

    def __init__(
        self,
        context: TrainingContext,
        results: ResultsDirectory,
        state: TrainerState,
        schedule: Schedule,
        predictor: Predictor,
        queue: JobQueue,
    ) -> None:
        self._run, self._config = context.run, context.metadata.config
        self._info, self._splits = context.metadata.dataset_info, context.dataset.splits
        self._results, self._state, self._schedule = results, state, schedule
        self._predictor, self._queue = predictor, queue
        self._sample_weights = compile_function(
            lambda: _summarize_weights(predictor.model), predictor.model.variables
        )
        for name, rows in state.curves.items():
            results.write_curve(name, rows)
        self._writer = SummaryWriter(self._run.path)
        settings = {n: v for n, v in self._config.to_dict().items() if n in RESULT_SETTINGS}
        self._writer.write_hyperparameters(
            self._run.path.resolve().name, settings | {"steps": schedule.total_steps}
        )

    def log_inputs(self) -> None:
        """Write some training images as read, as augmented, and as the model sees them."""
        config, info, layer = self._config, self._info, self._predictor.model.preprocessing
        originals = sample_images(self._splits["train"])
        options = config.select(AugmentationOptions)
        parameters = sample_augmentation(
            options, info, len(originals), config.seed, step=0, crop=config.crop
        )

        def compute_stages(images: Tensor, parameters: dict[str, Tensor]) -> Any:
            augmented = apply_augmentation(images, parameters, info)
            return augmented, layer(augmented)

        stages = compile_function(compute_stages, layer.variables)(originals, parameters)
        augmented, preprocessed = map(np.asarray, stages)
        for name, images in {
            "1_original": render_examples(originals, info),
            "2_augmented": render_examples(augmented, info),
            "3_preprocessed": render_normalized(layer.to_images(preprocessed), info),
        }.items():
            grid = image_grid(stretch_false_colors(images, info))
            self._queue.submit(self._writer.write_images, 0, f"inputs/{name}", grid[None])

    def log_training(self, step: int, metrics: dict[str, float], decoded: np.ndarray) -> None:
        """Write one training batch's `metrics`, and its reconstructions `decoded`."""
        self._append_curve_row("loss", step, metrics["total_loss"])
        if "accuracy" in metrics:
            self._append_curve_row("train_acc", step, metrics["accuracy"])
        scalars = {f"train/{name}": value for name, value in metrics.items()}
        self._queue.submit(self._writer.write_scalars, step, scalars)
        if self._is_new_segment(step - self._schedule.log_interval, step, _MAX_IMAGE_SUMMARIES):
            images = stretch_false_colors(render_normalized(decoded, self._info), self._info)
            self._queue.submit(self._writer.write_images, step, "reconstruction_img", images)

    def log_validation(self, metrics: Metrics, curve_names: list[str]) -> None:
        """Write the validation `metrics`, and a CSV row for each of `curve_names`."""
        step = self._state.step
        for name in dict.fromkeys(curve_names):
            if metrics.get(name) is not None:
                self._append_curve_row(get_column_name("val", name), step, metrics[name])
        self._queue.submit(self._writer.write_scalars, step, get_summary_scalars(metrics, "val"))

    def log_diagnostics(self) -> None:
        """Write routing statistics, embeddings, reconstructions and weight histograms."""
        step = self._state.step
        if not self._is_new_segment(self._state.validated_step, step, _MAX_DIAGNOSTICS):
            return
        sample = self._splits["valid"].sample_evenly(_DIAGNOSTIC_EXAMPLE_COUNT)
        images, _ = sample.arrays()
        batches = [
            {name: x for name, x in activations.items() if name not in ("parts", "reconstructions")}
            for activations in self._predictor.inspect(images)
        ]
        self._queue.submit(self._write_activations, step, batches, images, sample.labels)

        originals = sample_images(self._splits["valid"])
        decoded = [batch["reconstructions"] for batch in self._predictor.inspect(originals)]
        self._queue.submit(self._write_reconstructions, step, originals, np.concatenate(decoded))
        self._queue.submit(self._write_weights, step, *self._sample_weights())

    def _append_curve_row(self, name: str, step: int, value: float) -> None:
        if name not in self._state.curves:
            self._results.write_curve(name, [])
        rows = self._state.curves.setdefault(name, [])
        if rows and rows[-1][0] == step:  # validated again, to replace a lost best checkpoint
            return
        rows.append((step, value))
        self._queue.submit(self._results.append_curve_row, name, step, value)

    def _is_new_segment(self, earlier_step: int | None, step: int, segment_count: int) -> bool:
        """Return whether two steps lie in different ones of `segment_count` parts of the run."""
        total = self._schedule.total_steps
        return earlier_step is None or (
            earlier_step * segment_count // total != step * segment_count // total
        )

    def _write_activations(
        self,
        step: int,
        batches: list[dict[str, np.ndarray]],
        images: np.ndarray,
        labels: np.ndarray,
    ) -> None:
        statistics = RoutingStatistics()
        for activations in batches:
            statistics.update(activations)
        scalars = {
            f"routing/entropy_{iteration}": entropy
            for iteration, entropy in enumerate(statistics.compute_entropy(), 1)
        }
        scalars |= {f"dead_share/{n}": x for n, x in statistics.compute_dead_fractions().items()}
        self._writer.write_scalars(step, scalars)
        name = "class_capsules" if "class_capsules" in batches[0] else "features"
        vectors = np.concatenate([activations[name] for activations in batches])
        save_projector_files(self._run.path, name, vectors, images, labels, self._info)

    def _write_reconstructions(self, step: int, originals: np.ndarray, decoded: np.ndarray) -> None:
        directory = self._results.reconstructions
        grid = save_reconstructions(directory, step, originals, decoded, self._info)
        self._writer.write_images(step, "val/reconstructions", grid[None])

    def _write_weights(
        self, step: int, histograms: dict[str, Tensor], scalars: dict[str, Tensor]
    ) -> None:
        self._writer.write_histograms(step, {tag: np.asarray(x) for tag, x in histograms.items()})
        self._writer.write_scalars(step, {tag: float(x) for tag, x in scalars.items()})


def _summarize_weights(model: CapsuleModel) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return samples of the weights for histograms, and quantization statistics, by tag."""
    weights = model.get_named_weights()
    histograms = {f"weights/{name}": w for name, w in weights.items() if w.trainable}
    scalars = {}
    for layer in model.get_kernel_layers():
        if quantizer := layer.kernel_quantizer:
            quantized, tag = layer.get_effective_kernel(), f"quantized/{layer.name}"
            limit = quantizer.compute_scale(layer.kernel, layer.input_axes) * quantizer.max_level
            is_clipped = ops.abs(layer.kernel) > _CLIPPING_TOLERANCE * limit
            histograms[f"{tag}/kernel"] = quantized
            scalars[f"{tag}/clipped_share"] = ops.mean(is_clipped)
            scalars[f"{tag}/zero_share"] = ops.mean(ops.equal(quantized, 0.0))
    return {tag: _sample_values(values) for tag, values in histograms.items()}, scalars


def _sample_values(tensor: Tensor) -> Tensor:
    values = ops.reshape(tensor, (-1,))
    # An odd stride visits every channel of a kernel whose channel count is a power of two.
    return values[:: -(-values.shape[0] // _MAX_HISTOGRAM_VALUES) | 1]

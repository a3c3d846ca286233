"""What a report's sections share: the model, the examples, and results computed once."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

from capsnet.data.dataset import Split
from capsnet.data.info import NO_LABEL, DatasetInfo
from capsnet.evaluation.classification import ClassificationResults
from capsnet.evaluation.complexity import LayerCost, compute_layer_costs
from capsnet.evaluation.layer_calls import LayerCall, trace_layer_calls
from capsnet.evaluation.metrics import Metrics, compute_metrics
from capsnet.evaluation.predictions import Predictions, predict_split
from capsnet.inference.predictor import Predictor
from capsnet.reporting.sections import SectionNotApplicableError
from capsnet.visualization.plotting import (
    FONT_SIZE,
    SMALL_FONT_SIZE,
    format_plot_label,
    measure_text_width,
    save_figure,
)

_MAX_SAMPLE_VALUES = 64 << 20
_MIN_SAMPLE_SIZE = 32
_FULL_SAMPLE_FLOPS = 1e9  # a sample is halved for each doubling beyond this


@dataclasses.dataclass(frozen=True)
class ReportContext:
    """The subject of a report.

    Attributes:
        predictor: The model.
        split: The examples that the report is about.
        directory: Where figures are written.
        calibration_split: Held-out examples, apart from `split`, if the run's data has them.
    """

    predictor: Predictor
    split: Split
    directory: Path
    calibration_split: Split | None = None

    @property
    def info(self) -> DatasetInfo:
        return self.predictor.dataset_info

    @functools.cached_property
    def predictions(self) -> Predictions:
        return predict_split(self.predictor, self.split, with_reconstruction=True)

    @functools.cached_property
    def metrics(self) -> Metrics:
        scores, errors = self.predictions
        return compute_metrics(scores, self.split.labels, self.info, errors)

    @functools.cached_property
    def results(self) -> ClassificationResults:
        """The predictions against the labels. A section that reads it needs classes."""
        self.require_classes()
        scores = self.predictions.scores
        return ClassificationResults(scores, self.split.labels, self.info.is_multilabel)

    @functools.cached_property
    def layer_calls(self) -> list[LayerCall]:
        return trace_layer_calls(self.predictor.model.encoder)

    @functools.cached_property
    def layer_costs(self) -> list[LayerCost]:
        return compute_layer_costs(self.layer_calls)

    def sample_split(self, count: int, split: Split | None = None, cost: float = 1) -> Split:
        """Return up to `count` evenly spaced examples; fewer if they or the model are large.

        Args:
            count: The sample size for a small model.
            split: Default: the report's split.
            cost: The work per sample, relative to that of other sections.
        """
        flops = cost * sum(row.flops or 0 for row in self.layer_costs)
        limit = min(
            _MAX_SAMPLE_VALUES // math.prod(self.info.image_shape),
            count >> math.ceil(math.log2(max(1, flops / _FULL_SAMPLE_FLOPS))),
        )
        return (split or self.split).sample_evenly(min(count, max(_MIN_SAMPLE_SIZE, limit)))

    def save_figure(self, name: str, figure: Figure) -> Path:
        """Write `<name>.pdf` and `<name>.png`, and return the path of the latter."""
        for suffix in ("pdf", "png"):
            save_figure(figure, path := self.directory / f"{name}.{suffix}")
        return path

    def format_class(self, index: int, max_width: float, font_size: float = FONT_SIZE) -> str:
        """Return a class's name for a figure, at most `max_width` inches wide."""
        if not self.info.class_names:
            return f"capsule {index}"
        name = self.info.class_names[index]
        return format_plot_label(name, f"class {index}", max_width, font_size, f"{index}: ")

    def format_caption(
        self, labels: Iterable[int], predictions: Iterable[int], max_width: float
    ) -> str:
        """Return an example's true and predicted classes on two lines, in the small font."""
        lines = []
        for prefix, row in (("True: ", labels), ("Pred: ", predictions)):
            classes = [index for index in row if index != NO_LABEL]
            width = max_width - measure_text_width(prefix, SMALL_FONT_SIZE)
            text = " + ".join(self.format_class(c, width, SMALL_FONT_SIZE) for c in classes)
            if len(classes) > 1 and measure_text_width(text, SMALL_FONT_SIZE) > width:
                indices = f"classes {', '.join(map(str, classes))}"
                text = format_plot_label(indices, "", width, SMALL_FONT_SIZE)
            lines.append(prefix + (text or "none"))
        return "\n".join(lines)

    def require_classes(self) -> None:
        """Omit the calling section unless the run has classes."""
        if not self.info.class_names:
            raise SectionNotApplicableError("The run has no labels.")

    def require_capsules(self) -> None:
        """Omit the calling section unless the model has class capsules."""
        if "class_capsules" not in self.predictor.model.encoder.output:
            raise SectionNotApplicableError("The model has no capsules.")

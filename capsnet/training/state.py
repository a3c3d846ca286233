"""What a checkpoint stores besides the variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self


class BestValidation(NamedTuple):
    """The validation that selected the best checkpoint. Without validation, only `step` is set.

    Attributes:
        step: Its step.
        selection_value: The monitored metric, signed so that higher is better.
        primary_value: The accuracy or, without labels, the reconstruction error.
        metrics: All scalar validation metrics by name. Formats 1 and 2 have none.
        number: How many validations there had been, including this one.
    """

    step: int
    selection_value: float | None = None
    primary_value: float | None = None
    metrics: Mapping[str, float | None] = {}
    number: int = 0

    def is_better_than(self, other: BestValidation) -> bool:
        """Return whether this has a higher selection value or, in a tie, a lower loss."""
        if self.selection_value is None or other.selection_value is None:
            return False
        if self.selection_value != other.selection_value:
            return self.selection_value > other.selection_value
        loss, other_loss = self.metrics.get("loss"), other.metrics.get("loss")
        return loss is not None and other_loss is not None and loss < other_loss

    def to_dict(self, prefix: str = "") -> dict[str, Any]:
        """Return the stored entries, whose keys start with `prefix`."""
        keys = ("step", "merit", "value", "metrics", "number")
        return {prefix + key: value for key, value in zip(keys, self, strict=True)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], prefix: str = "") -> Self | None:
        """The inverse of `to_dict`. Returns None if there was no validation yet."""
        if stored.get(f"{prefix}step") is None:
            return None
        values = (stored.get(prefix + key) for key in ("step", "merit", "value"))
        return cls(*values, stored.get(f"{prefix}metrics", {}), stored.get(f"{prefix}number", 0))  # type: ignore[arg-type, call-arg]


@dataclass
class TrainerState:
    """The progress of a run.

    Attributes:
        step: The number of completed steps.
        validated_step: The last step that was a candidate for the best checkpoint.
        best: The best validation so far.
        validation_count: The number of validations after step 0.
        seconds: The training time, including validation and saving.
        steady_steps: The timed steps, which exclude those that compile.
        steady_seconds: Their time, excluding validation and saving.
        loss_scale: The loss scale of float16 training.
        curves: The rows of each CSV file, so that a resume neither repeats nor loses any.
    """

    step: int = 0
    validated_step: int | None = None
    best: BestValidation | None = None
    validation_count: int = 0
    seconds: float = 0.0
    steady_steps: int = 0
    steady_seconds: float = 0.0
    loss_scale: float | None = None
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @property
    def steps_per_second(self) -> float | None:
        return self.steady_steps / self.steady_seconds if self.steady_steps else None

    def to_dict(self) -> dict[str, Any]:
        """Return a copy as the JSON object that `latest.npz` stores."""
        return {
            "step": self.step,
            "reviewed_step": self.validated_step,
            **(self.best.to_dict("best_") if self.best else {}),
            "validation_count": self.validation_count,
            "seconds": self.seconds,
            "steady_steps": self.steady_steps,
            "steady_seconds": self.steady_seconds,
            "loss_scale": self.loss_scale,
            "curves": {name: list(rows) for name, rows in self.curves.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`, for every released format."""
        return cls(
            stored["step"],
            stored["reviewed_step"],
            BestValidation.from_dict(stored, "best_"),
            stored.get("validation_count", 0),
            stored["seconds"],
            stored["steady_steps"],
            stored["steady_seconds"],
            stored.get("loss_scale"),
            stored["curves"],
        )

"""What happens at which step: the run's length, its intervals and the learning rate."""

from dataclasses import dataclass
from typing import Self

from capsnet.config.schema import Config
from capsnet.data.dataset import Dataset

_ROUND_INTERVALS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_MAX_LOG_INTERVAL = 100
_LOG_COUNT, _VALIDATION_COUNT = 100, 50
# Train on this many images per validation image, which keeps validation to a few percent.
_MIN_TRAINING_RATIO = 10
_EXPONENTIAL_DECAY, _EXPONENTIAL_DECAY_STEPS, _MIN_EXPONENTIAL_FACTOR = 0.96, 2000, 1e-3


@dataclass(frozen=True)
class Schedule:
    """A run's length and intervals, in steps.

    Attributes:
        total_steps: The number of optimizer updates.
        augmented_steps: The number of initial steps with data augmentation.
        log_interval: The steps between training summaries.
        validation_interval: The steps between validations; 0 for none.
        save_interval: The steps between checkpoints, besides those at validations.
    """

    total_steps: int
    augmented_steps: int
    log_interval: int
    validation_interval: int
    save_interval: int

    @classmethod
    def from_config(cls, config: Config, dataset: Dataset) -> Self:
        """Return the schedule for the splits of `dataset`. Unset intervals give tens of points."""
        train_count, validation_count = len(dataset.splits["train"]), len(dataset.splits["valid"])
        total_steps = config.count_total_steps(train_count)
        plain_steps = config.count_steps(config.plain_epochs, train_count)
        validation_interval = config.val_sum_freq
        if validation_interval is None:
            min_interval = _MIN_TRAINING_RATIO * validation_count / config.batch_size
            validation_interval = _round_up_interval(
                max(total_steps / _VALIDATION_COUNT, min(min_interval, total_steps / 5))
            )
        log_interval = min(_MAX_LOG_INTERVAL, _round_up_interval(total_steps / _LOG_COUNT))
        return cls(
            total_steps,
            total_steps - min(plain_steps, total_steps // 2),
            config.train_sum_freq or log_interval,
            validation_interval,
            config.count_steps(config.save_freq, train_count),
        )

    def to_history_entry(self, step: int) -> dict[str, int]:
        """Return the entry of `RunMetadata.history` for a segment that starts at `step`."""
        return {"step": step, "steps": self.total_steps, "val_sum_freq": self.validation_interval}

    def get_next_validation(self, step: int) -> int:
        """Return the first step after `step` that is validated. The last step always is."""
        interval = self.validation_interval or self.total_steps
        return min((step // interval + 1) * interval, self.total_steps)


def compute_learning_rate(config: Config, step: int, total_steps: int) -> float:
    """Return the learning rate of the zero-based `step`."""
    factor = 1.0
    if config.schedule == "linear":
        factor = 1 - step / total_steps
    elif config.schedule == "exponential":
        factor = max(
            _MIN_EXPONENTIAL_FACTOR, _EXPONENTIAL_DECAY ** (step / _EXPONENTIAL_DECAY_STEPS)
        )
    return config.learning_rate * min(factor, (step + 1) / max(1, config.warmup_steps))


def _round_up_interval(steps: float) -> int:
    return next((value for value in _ROUND_INTERVALS if value >= steps), _ROUND_INTERVALS[-1])

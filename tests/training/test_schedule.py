from types import SimpleNamespace

import pytest

from capsnet import Config
from capsnet.training.schedule import Schedule, compute_learning_rate
from capsnet.training.state import BestValidation


def create_schedule(train_count, validation_count, **settings):
    dataset = SimpleNamespace(
        splits={"train": range(train_count), "valid": range(validation_count)}
    )
    return Schedule.from_config(Config(**settings), dataset)


def test_the_papers_rate_decays_smoothly_to_a_floor():
    rates = [
        compute_learning_rate(Config(preset="paper"), n, 10**7) for n in (0, 1000, 2000, 10**6)
    ]
    assert rates == pytest.approx([1e-3, 1e-3 * 0.96**0.5, 0.96e-3, 1e-6])


def test_the_linear_rate_warms_up_then_falls_to_zero():
    config = Config(learning_rate=1.0, warmup_steps=10)
    rates = [compute_learning_rate(config, step, 100) for step in (0, 4, 10, 50, 99)]
    assert rates == pytest.approx([0.1, 0.5, 0.9, 0.5, 0.01])


@pytest.mark.parametrize(
    ("train_count", "validation_count"), [(546, 78), (5000, 500), (55_000, 5000)]
)
def test_default_intervals_give_curves_of_tens_of_points(train_count, validation_count):
    schedule = create_schedule(train_count, validation_count, epoch=50)
    assert 20 <= schedule.total_steps / schedule.validation_interval <= 50
    assert schedule.total_steps / schedule.log_interval >= 40


def test_validations_fall_on_multiples_of_the_interval_and_on_the_last_step():
    schedule = create_schedule(100, 10, steps=25, val_sum_freq=10)
    assert [schedule.get_next_validation(step) for step in (0, 9, 10, 20)] == [10, 10, 20, 25]
    assert create_schedule(100, 10, steps=25, val_sum_freq=0).get_next_validation(3) == 25


def test_a_tie_in_the_monitored_metric_goes_to_the_lower_loss():
    low_loss, high_loss = (BestValidation(1, 0.9, 0.9, {"loss": loss}) for loss in (0.1, 0.2))
    assert low_loss.is_better_than(high_loss) and not high_loss.is_better_than(low_loss)
    assert BestValidation(2, 0.91, 0.9, {"loss": 5}).is_better_than(low_loss)

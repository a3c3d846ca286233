from pathlib import Path

import pytest

from capsnet import Config, UserError
from capsnet.config.options.data import DataOptions


def test_presets_apply_from_left_to_right_and_keywords_last():
    assert Config(preset="paper,debug").steps == 100
    assert Config(preset=["debug", "paper"]).steps == 300_000
    config = Config(batch_size=5, preset="debug,paper")
    assert (config.batch_size, config.filters, config.routing_bias) == (5, 16, True)


def test_model_defaults_are_weaker_than_presets():
    assert (Config(model="matrix").routing, Config(model="matrix").filters) == ("em", 64)
    assert Config(model="matrix", preset="debug").filters == 16
    assert Config(model="matrix").replace(model="capsnet") == Config()


def test_a_models_learning_rate_goes_with_its_optimizer():
    assert Config(model="compact").learning_rate != Config(optimizer="adam").learning_rate
    assert Config(model="compact", optimizer="adam").learning_rate == 5e-4


def test_epoch_overrides_a_presets_steps():
    config = Config(preset="paper", epoch=2)
    assert (config.epoch, config.steps, config.replace(seed=1).steps) == (2, None, None)


def test_keywords_are_validated_and_normalized():
    with pytest.raises(UserError, match="Did you mean 'epoch'"):
        Config(epochs=3)
    with pytest.raises(UserError, match="an integer"):
        Config(epoch=2.5)
    config = Config(image_size=64, dataset=Path("a"), class_weight=[3, 1.5])
    assert config.user_overrides == {"image_size": "64x64", "dataset": "a", "class_weight": "3,1.5"}


def test_settings_that_a_stored_run_predates_take_their_legacy_values():
    stored = Config.from_dict({"dataset": "mnist"})
    assert (stored.class_weight, stored.monitor) == ("none", "accuracy")
    assert Config.from_dict(Config().to_dict()) == Config()


def test_select_gives_one_group_of_options():
    options = Config(dataset="a", grey=True, seed=3).select(DataOptions)
    assert options == DataOptions(dataset="a", grey=True)

from pathlib import Path

import pytest

from capsnet import Config, UserError
from capsnet.config import presets
from capsnet.data import DatasetInfo
from capsnet.runs import resolution

INFO = DatasetInfo((32, 32, 3), ("a", "b"))


def merge_configs(stored, keep_length=False, **flags):
    stored = Config.from_dict(resolution.resolve_dataset_defaults(stored).to_dict())
    return resolution.merge_resume_config(stored, Config(**flags), Path("r"), keep_length)


def test_minimize_config_keeps_only_the_necessary_flags():
    stored = Config(**Config(seed=3).to_dict())
    assert resolution.minimize_config(stored).user_overrides == {"dataset": "mnist", "seed": 3}


def test_per_gpu_settings_become_totals_for_the_requested_gpu_count():
    config = Config(num_gpu=2, batch_size_per_gpu=4, thread_per_gpu=3)
    resolved = resolution.resolve_per_device_settings(config, gpu_count=0, worker_count=2)
    assert (resolved.batch_size, resolved.num_threads) == (16, 6)


def test_a_new_dataset_default_does_not_alter_a_stored_run():
    settings = Config(dataset="smallnorb").to_dict()
    del settings["crop"]
    resolved = resolution.resolve_dataset_defaults(Config.from_dict(settings))
    assert (resolved.image_size, resolved.crop) == (None, 1)


def test_conflicting_flags_are_all_named():
    with pytest.raises(UserError, match="--iter_routing is 3, not 1; --seed is 0, not 5"):
        merge_configs(Config(), run="r", iter_routing=1, seed=5)


def test_another_preset_conflicts():
    with pytest.raises(UserError, match="--filters is 256, not 16"):
        merge_configs(Config(), run="r", preset="debug")


def test_a_changed_preset_does_not_alter_a_stored_run(monkeypatch):
    stored = Config.from_dict(Config(preset="debug").to_dict())
    monkeypatch.setitem(presets.PRESETS, "debug", {"filters": 99, "steps": 7, "val_sum_freq": 1})
    merged = merge_configs(stored, keep_length=True, preset="debug")
    assert (merged.filters, merged.steps, merged.val_sum_freq) == (16, 100, 50)


def test_a_command_without_a_length_extends_a_run_that_was_shortened_by_a_flag():
    assert merge_configs(Config(epoch=2)).epoch == Config().epoch
    assert merge_configs(Config(epoch=2), run="r").epoch == 2


def test_a_presets_length_shrinks_on_small_data_unless_a_flag_gives_it():
    def get_steps(example_count, **flags):
        config = Config(preset="best", **flags)
        return resolution.resolve_data_dependent_settings(config, INFO, example_count, {}).steps

    full = Config(preset="best").steps
    assert get_steps(55_000) == get_steps(10**6) == full
    assert get_steps(10_000) == pytest.approx(full / 2, abs=50)
    assert (get_steps(500, steps=full), get_steps(500, epoch=3)) == (full, None)


def test_only_flags_override_the_defaults_of_the_data():
    def get_shift(**flags):
        return resolution.resolve_data_dependent_settings(
            Config(**flags), INFO, 99, {"shift": 0}
        ).shift

    assert (get_shift(preset="paper"), get_shift(shift=3)) == (0, 3)


def test_the_papers_reconstruction_weight_follows_the_pixel_count():
    config = resolution.resolve_data_dependent_settings(Config(preset="paper"), INFO, 99, {})
    assert config.regularization_scale == pytest.approx(0.0005 * 32 * 32 * 3)


def test_returning_to_a_presets_length_scales_it_to_the_data():
    requested = Config(preset="fast")
    merged = merge_configs(Config(preset="fast", steps=50), preset="fast")
    expected = resolution.resolve_data_dependent_settings(requested, INFO, 500, {}).steps
    assert resolution.resolve_resumed_length(merged, requested, False, 500).steps == expected
    assert expected < merged.steps


def test_a_warm_start_inherits_the_model_and_loss_but_not_the_class_weights():
    parent = resolution.resolve_dataset_defaults(Config(filters=7, m_plus=0.8, class_weight="3,1"))
    child = resolution.inherit_parent_settings(Config(dataset="kmnist"), parent)
    assert (child.filters, child.m_plus, child.class_weight) == (7, 0.8, "auto")


def test_a_preset_changes_on_small_data_unless_a_flag_gives_the_setting():
    def get_settings(example_count, **flags):
        config = Config(preset="fast", **flags)
        config = resolution.resolve_data_dependent_settings(config, INFO, example_count, {})
        return config.learning_rate, config.ema_steps

    assert (get_settings(4000), get_settings(3999)) == ((0.015, 0), (0.005, 50))
    assert get_settings(3999, ema_steps=0) == (0.005, 0)

"""A plugin's models, routings and datasets, from the command line."""

import json
import sys
from pathlib import Path

import pytest

import capsnet
from capsnet import Config, UserError, plugins
from capsnet.config import entry_points
from tests.support.processes import make_debug_args, start_cli, wait_for_exit

PLUGIN = """
import keras
import capsnet
from capsnet import layers
from capsnet.models import blocks
from tests.support.writers import create_easy_images

@capsnet.register_model("nested", {"flip": False}, {"width": capsnet.Setting(4, "Channels.", 1)})
def build_nested(config, info):
    pixels, x = blocks.create_preprocessed_input(config, info)
    inner = [keras.layers.Conv2D(config.width, 3, activation="relu") for _ in range(2)]
    x = keras.Sequential([*inner, keras.layers.Dropout(0.1)])(x)
    primary = layers.PrimaryCapsules(2, 4, 3)(x)
    activations = blocks.apply_class_capsules(config, info, primary)
    return blocks.build_capsule_model(config, info, pixels, activations)

@capsnet.register_routing("scaled", {"factor": capsnet.Setting(1.0, "Scales the votes.")})
class ScaledRouting(layers.Routing):
    iterative = False

    def __init__(self, *args, factor=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor = factor

    def route(self, votes):
        return layers.squash(self.factor * votes.total()), [votes.uniform_couplings()]

@capsnet.register_dataset("easy", class_names=list("abcd"))
def load_easy():
    return {"train": create_easy_images(200), "test": create_easy_images(20, seed=1)}
"""

pytestmark = pytest.mark.usefixtures("restore_registries")


@pytest.fixture
def plugin():
    Path("mine.py").write_text(PLUGIN)
    return ("--plugin", "mine.py")


def test_a_plugins_run_reloads_whole_and_names_the_plugin_when_it_is_missing(cli, plugin):
    args = ("--model", "nested", "--width", 6, "--routing", "scaled", "--factor", 0.5)
    metrics = cli(*plugin, *make_debug_args("easy", *args, "--steps", 50)).json
    run = "easy-nested-debug-routing=scaled-width=6-factor=0.5"
    assert metrics["test_accuracy"] > 0.9
    in_new_process = start_cli("eval", *plugin, "--run", run, "--json")
    without_plugin = start_cli("eval", "--run", run)
    evaluated = json.loads(wait_for_exit(in_new_process).splitlines()[-1])
    assert evaluated["reconstruction_error"] == pytest.approx(metrics["test_reconstruction_error"])
    assert "the model 'nested' of the plugin mine.py" in wait_for_exit(without_plugin, 2)


def test_a_plugins_setting_is_a_validated_flag(cli, plugin, shapes):
    assert "--width N" in cli(*plugin, "--help").output
    cli(*plugin, "--width", 0).assert_refused("--width must be at least 1")
    cli(*plugin, "--dataset", shapes, "--width", 3).assert_refused("no effect on capsnet")


def test_a_run_does_not_depend_on_a_plugin_that_it_does_not_use(plugin):
    plugins.load_plugin("mine.py")
    assert "width" not in Config().to_dict() and Config(model="nested").to_dict()["width"] == 4


def test_built_in_names_cannot_be_replaced():
    with pytest.raises(UserError, match="built in"):
        capsnet.register_model("capsnet")(print)
    with pytest.raises(UserError, match="--filters of mine is invalid or taken"):
        capsnet.register_model("mine", settings={"filters": capsnet.Setting(1, "")})(print)


def test_only_components_from_a_plugin_can_be_used_in_a_new_process(plugin):
    plugins.load_plugin("mine.py")
    capsnet.register_model("local")(test_built_in_names_cannot_be_replaced)
    assert plugins.has_unimportable_components(Config(model="local"))
    assert not plugins.has_unimportable_components(Config(model="nested", routing="scaled"))


def test_an_installed_package_registers_through_its_entry_point(plugin, monkeypatch):
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[capsnet.plugins]\nmine = mine\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(entry_points, "_state", "unloaded")
    try:
        assert Config(model="nested", width=9).width == 9
    finally:
        sys.modules.pop("mine", None)

"""Named groups of settings. `capsnet.runs.resolution` states their precedence."""

from typing import Any

_MUON_DEFAULTS = {
    "filters": 32,
    "decoder_units": 128,
    "optimizer": "muon",
    "learning_rate": 0.02,
    "weight_decay": 0.1,
    "precision": "auto",
    "epoch": 10,
    "plain_epochs": 0.5,
    "warmup_steps": 20,
}

#: Where each model's defaults differ from those of `Config`.
MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "capsnet": {
        "initializer": "localized",
        "optimizer": "balanced_muon",
        "weight_decay": 1.0,
        "epoch": 20,
    },
    "matrix": {
        "filters": 64,
        "primary_types": 8,
        "routing": "em",
        "iter_routing": 2,
        "variance_floor": 5e-4,
        "loss": "spread",
        # Adam still trains the decoder at full speed, but it hardly steers the capsules.
        "regularization_scale": 0.001,
        "decoder_units": 128,
        "optimizer": "adam",
        "learning_rate": 0.02,
        "batch_size": 16,
        "epoch": 10,
    },
    "efficient": _MUON_DEFAULTS | {"routing": "attention", "decoder_units": 512},
    "compact": _MUON_DEFAULTS,
    "cnn": _MUON_DEFAULTS | {"loss": "cross_entropy", "regularization_scale": 0.392},
    "deepcaps": {
        "filters": 128,
        "class_dim": 32,
        "routing_bias": True,
        "decoder": "class_independent",
        "regularization_scale": 0.4,
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "precision": "auto",
    },
}

PRESETS: dict[str, dict[str, Any]] = {
    # The MNIST recipe in Sabour et al.'s own code.
    "paper": {
        "initializer": "paper",
        "stddev": 0.1,
        "routing_bias": True,
        "margin_reduction": "half_mean",
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "schedule": "exponential",
        "warmup_steps": 0,
        "beta_2": 0.999,
        "batch_size": 128,
        "steps": 300_000,
        "shift": 2,
        "flip": False,
        "rotation": 0,
        "zoom": 0,
        "plain_epochs": 0,
        "class_weight": "none",
    },
    # The larger network of the matrix-capsule paper.
    "matrix_full": {
        "model": "matrix",
        "filters": 32,
        "primary_types": 32,
        "hidden_types": 32,
        "iter_routing": 3,
        "variance_floor": 0.05,  # at 5e-4, the third iteration collapses the variances
    },
    # Their lengths are in steps, which `SCALED_PRESETS` shortens for a small dataset.
    "fast": {
        "model": "compact",
        "steps": 1600,
        "shift": 1,
        "plain_epochs": 2,
        "learning_rate": 0.015,
        "regularization_scale": 3.0,
    },
    "best": {
        "model": "compact",
        "filters": 40,
        "depth": 3,
        "decoder_units": 256,
        "steps": 6000,
        "erasing": 0.25,
        "weight_decay": 0.05,
    },
    "pretrained": {
        "model": "compact",
        "backbone": "timm/resnet18.tv_in1k",  # it fine-tunes much faster than the a1 weights
        "backbone_size": 128,
        # The features are centered, so without a bias a length could not tell their sign.
        "routing_bias": True,
        "stddev": 0.003,
        "loss": "cross_entropy",
        "optimizer": "adam",
        "learning_rate": 0.001,
        "weight_decay": 0.0,
        "ema_steps": 50,
        "erasing": 0.25,
        "batch_size": 32,
        "steps": 2400,
    },
    # A tiny model and a short run, to try a setup in seconds.
    "debug": {
        "filters": 16,
        "primary_types": 4,
        "decoder_units": 32,
        "batch_size": 32,
        "steps": 100,
        "train_sum_freq": 10,
        "val_sum_freq": 50,
    },
}

#: The count of training examples below which a preset's `steps` shrink with its square root.
SCALED_PRESETS = {"fast": 10_000, "best": 40_000, "pretrained": 40_000}

#: What changes in a preset below `SMALL_EXAMPLE_COUNT` training examples, on which the usual
#: recipe overfits within a few epochs.
SMALL_DATA_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "learning_rate": 0.005,
        "ema_steps": 50,
        "plain_epochs": 0.5,
        "regularization_scale": 0.392,
    },
    "best": {"learning_rate": 0.005, "ema_steps": 50},
    "pretrained": {
        "backbone_size": 96,
        "backbone_stages": 3,
        "loss": "margin",
        "optimizer": "muon",
        "learning_rate": 0.002,
        "backbone_learning_rate": 5e-4,
        "shift": 1,
        "erasing": 0.0,
    },
}
SMALL_EXAMPLE_COUNT = 4000

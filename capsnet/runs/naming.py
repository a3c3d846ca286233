"""A run's settings as text: its default name, and command-line flags."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capsnet.config.schema import FIELDS, Config
from capsnet.data.catalog import find_dataset_name
from capsnet.data.derived import parse_derived_name
from capsnet.runs.resolution import get_changed_settings

_MAX_NAME_BYTES = 120
_UNSAFE_CHARACTERS = re.compile(r"[^\w.=,+-]")


def format_flags(settings: Mapping[str, Any]) -> list[str]:
    """Return `--name=value` for each of `settings` that is not None, in the order of `--help`."""
    return [f"--{name}={settings[name]}" for name in FIELDS if settings.get(name) is not None]


def get_default_run_name(config: Config) -> str:
    """Return `<dataset>-<model>`, then the presets and the non-default result settings."""
    return format_run_name(config, get_changed_settings(config))


def format_run_name(config: Config, settings: Mapping[str, Any]) -> str:
    """Return the run name for the dataset, model and presets of `config`, with `settings`."""
    values = dict(settings)
    if config.init_from:
        values["init_from"] = Path(config.init_from).name
    suffixes = [f"{name}={value}" for name, value in values.items()]
    return sanitize_file_name(
        "-".join([get_dataset_name(config.dataset), config.model, *config.presets, *suffixes])
    )


def sanitize_file_name(name: str) -> str:
    """Replace unsafe characters in `name`. A long name is truncated and ends in a hash."""
    sanitized = _UNSAFE_CHARACTERS.sub("_", name)
    if len(sanitized.encode()) <= _MAX_NAME_BYTES:
        return sanitized
    prefix = sanitized.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return f"{prefix}-{compute_short_hash(name)}"


def get_dataset_name(dataset: str) -> str:
    """Return a short name for the `--dataset` value `dataset` that is safe in a file name."""
    if dataset.startswith("tfds:"):
        return _UNSAFE_CHARACTERS.sub("_", dataset)
    if derived := parse_derived_name(dataset):
        return f"{derived[0]}_{get_dataset_name(derived[1])}"
    stem = Path(os.path.abspath(dataset)).name.split(".")[0]
    return find_dataset_name(dataset) or _UNSAFE_CHARACTERS.sub("_", stem or "data")


def compute_short_hash(text: str) -> str:
    """Return six hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:6]

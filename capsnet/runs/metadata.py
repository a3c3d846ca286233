"""The contents of a run's `config.json`."""

import importlib.metadata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from capsnet.config.components import check_plugins_are_loaded, get_required_plugins
from capsnet.config.schema import Config
from capsnet.data.info import DatasetInfo
from capsnet.errors import UserError
from capsnet.version import VERSION

FORMAT_VERSION = 3
# The presets' `steps` in the releases that wrote formats 1 and 2.
_FORMAT_2_PRESET_STEPS = {"debug": 100, "fast": 3200, "best": 6000, "paper": 300_000}


@dataclass(frozen=True)
class RunMetadata:
    """Everything about a run except its weights and results.

    Attributes:
        config: The resolved settings.
        dataset_info: The input and output specification of the model.
        data_fingerprint: A hash of the dataset's contents.
        run_id: An identifier that stays the same when the directory moves.
        unused_settings: The settings that the model and the loss never read.
        split_record: What `capsnet.runs.datasets` needs to restore the splits, as JSON values.
            It is empty in formats 1 and 2.
        history: One entry per segment of training with its own schedule: the `step` at which it
            began, the run's length `steps`, and `val_sum_freq`. It is empty in formats 1 and 2.
        has_default_length: Whether the length came from a default or a preset, not from a flag.
    """

    config: Config
    dataset_info: DatasetInfo
    data_fingerprint: str
    run_id: str
    unused_settings: tuple[str, ...] = ()
    split_record: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[Mapping[str, int], ...] = ()
    has_default_length: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object to store."""
        libraries = {name: _get_version(name) for name in ("tensorflow", "jax", "keras", "numpy")}
        return {
            "format_version": FORMAT_VERSION,
            "settings": self.config.to_dict(),
            **self.dataset_info.to_dict(),
            "data_fingerprint": self.data_fingerprint,
            "run_id": self.run_id,
            "unused_settings": self.unused_settings,
            "splits": self.split_record,
            "history": self.history,
            "default_length": self.has_default_length,
            "plugins": get_required_plugins(self.config),
            "versions": {"capsnet": VERSION, **libraries},
        }

    @classmethod
    def from_dict(cls, stored: Any, path: Path) -> Self:
        """Parse the JSON object `stored`, of any released format, which was read from `path`.

        Raises:
            UserError: If it is invalid, or has a newer format.
        """
        try:
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"its format version is {stored['format_version']}, and this release "
                    f"reads up to {FORMAT_VERSION}. Upgrade capsnet."
                )
            check_plugins_are_loaded(stored.get("plugins", {}), ("model", "routing", "backbone"))
            config = Config.from_dict(stored["settings"])
            return cls(
                config,
                DatasetInfo.from_dict(stored),
                stored["data_fingerprint"],
                stored["run_id"],
                tuple(stored.get("unused_settings", ())),
                stored.get("splits", {}),
                tuple(stored.get("history", ())),
                stored.get("default_length", _has_format_2_default_length(config)),
            )
        except KeyError as error:
            raise UserError(f"Cannot read {path}: it has no {error}.") from error
        except (ValueError, TypeError) as error:
            raise UserError(f"Cannot read {path}: {error}") from error


def _has_format_2_default_length(config: Config) -> bool:
    if steps := [_FORMAT_2_PRESET_STEPS[n] for n in config.presets if n in _FORMAT_2_PRESET_STEPS]:
        return config.steps == steps[-1]
    return not config.steps and config.epoch == (50 if config.model == "capsnet" else 10)


def _get_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # absent, or named like tensorflow-cpu
        return None

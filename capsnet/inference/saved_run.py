"""Loading a stored model. It is rebuilt from settings and arrays, so no stored code runs."""

import dataclasses
from pathlib import Path

import keras
import numpy as np

from capsnet import models
from capsnet.backend.devices import count_gpus, restrict_devices
from capsnet.config.options.model import QuantizationOptions
from capsnet.config.schema import Config, get_result_settings
from capsnet.data.info import DatasetInfo
from capsnet.errors import UserError
from capsnet.inference.packed import read_packed_metadata, restore_packed
from capsnet.inference.predictor import Predictor
from capsnet.models import CapsuleModel
from capsnet.runs.checkpoints import restore_checkpoint
from capsnet.runs.directory import RunDirectory
from capsnet.runs.lookup import load_warm_start_config, locate_run
from capsnet.runs.metadata import RunMetadata
from capsnet.runs.resolution import (
    has_other_dataset,
    merge_inference_config,
    resolve_per_device_settings,
)
from capsnet.runs.results import ResultsDirectory

QUANTIZATION_SETTINGS = get_result_settings(QuantizationOptions)


def build_zeroed_model(config: Config, info: DatasetInfo) -> CapsuleModel:
    """Build a model whose weights are zero, for the caller to assign.

    Random initialization would dominate loading on JAX, which compiles it once per weight shape.
    """
    with keras.StatelessScope():  # which defers the initializers until it exits
        model = models.build_model(config, info)
        for weight in model.weights:
            weight._initializer = np.zeros
    return model


def create_frozen_predictor(
    model: CapsuleModel, config: Config, has_decoder: bool = True
) -> Predictor:
    """Freeze `model`, whose weights must not change again, and return a predictor for it.

    Args:
        model: The model. Its kernels are quantized and transformed in place.
        config: Gives the resize mode and the batch size.
        has_decoder: Whether the decoder's weights are trained.
    """
    model.freeze()
    return Predictor(model, config.resize, config.micro_batch_size, has_decoder)


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """A run or a packed file, with the settings under which a command uses it.

    Attributes:
        run: The run directory. For a packed file, its `path` is that file.
        metadata: What was stored, including the settings of training.
        config: The stored settings, overridden by those that inference may change.
        weights_path: The checkpoint or packed file to load.
        has_other_dataset: Whether `config.dataset` is data to evaluate on, not the run's own.
    """

    run: RunDirectory
    metadata: RunMetadata
    config: Config
    weights_path: Path
    has_other_dataset: bool

    @classmethod
    def find(cls, requested: Config, checkpoint: str = "best") -> SavedRun:
        """Open the run or packed file that `requested` identifies, at `checkpoint`."""
        restrict_devices(requested)
        requested = resolve_per_device_settings(requested, count_gpus(requested))
        requested = requested if requested.run else load_warm_start_config(requested)
        run = _locate_run_or_float_run(requested)
        is_packed = run.path.is_file()
        metadata = read_packed_metadata(run.path) if is_packed else run.read_metadata()
        weights_path = run.path if is_packed else run.find_checkpoint(checkpoint)
        config = merge_inference_config(metadata.config, requested, run.path, is_packed)
        return cls(run, metadata, config, weights_path, has_other_dataset(requested))

    @property
    def is_packed(self) -> bool:
        """Whether this is a packed file, which has no decoder and no results."""
        return self.weights_path == self.run.path

    @property
    def is_post_training_quantized(self) -> bool:
        """Whether `config` has other bit widths than the run was trained with."""
        return self.config != self.as_trained().config

    def open_results(self) -> ResultsDirectory:
        """Return the run's results directory."""
        return ResultsDirectory(self.run, dataclasses.replace(self.metadata, config=self.config))

    def as_trained(self) -> SavedRun:
        """Return this run without post-training quantization."""
        bit_widths = {name: getattr(self.metadata.config, name) for name in QUANTIZATION_SETTINGS}
        return dataclasses.replace(self, config=self.config.replace(**bit_widths))

    def quantize_to(self, bits: int) -> SavedRun:
        """Return this float run with its kernels quantized to `bits` after training."""
        if self.is_packed or self.metadata.config.bits or self.metadata.config.layer_bits:
            raise UserError(f"{self.run.path} is not a float run, so it cannot take other --bits.")
        return dataclasses.replace(self, config=self.config.replace(bits=bits))

    def load_model(self) -> CapsuleModel:
        """Build the model and restore its weights."""
        if not self.is_packed:
            return self.load_model_and_step()[0]
        model = build_zeroed_model(self.config, self.metadata.dataset_info)
        restore_packed(self.weights_path, model)
        return model

    def load_model_and_step(self) -> tuple[CapsuleModel, int]:
        """Return the model and its step from one read, as training may replace the checkpoint."""
        model = build_zeroed_model(self.config, self.metadata.dataset_info)
        state = restore_checkpoint(self.weights_path, model.get_named_weights())
        return model, state.get("step", 0)

    def create_predictor(self) -> Predictor:
        """Load and freeze the model, and return a predictor for it."""
        return create_frozen_predictor(
            self.load_model(), self.config, has_decoder=not self.is_packed
        )


def _locate_run_or_float_run(requested: Config) -> RunDirectory:
    """If no run was trained at the requested bit widths, they apply to the float run."""
    run = locate_run(requested)
    float_run = locate_run(requested.replace(**dict.fromkeys(QUANTIZATION_SETTINGS)))
    return float_run if float_run.exists() and not run.exists() else run

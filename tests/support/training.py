"""The training objective and step, outside a run."""

import keras
import numpy as np
from keras import ops

from capsnet import models
from capsnet.backend.engine import StepInputs, create_engine
from capsnet.training.objective import Objective
from capsnet.training.step import TrainStep


def compute_losses(model, config, batch):
    """The metrics and reconstructions of (images, labels [B, K]) or (images, labels, parts)."""
    images, labels, *parts = map(np.asarray, batch)
    parts = parts[0] if parts else images[:, None]
    tensors = ops.convert_to_tensor(parts, "float32"), ops.convert_to_tensor(labels, "int32")
    return Objective(config, model.dataset_info).compute_losses(model, *tensors)


def create_train_step(config, info, precision="float32"):
    keras.utils.set_random_seed(0)
    model = models.build_model(config, info, precision)
    return TrainStep(model, Objective(config, info), config, create_engine(config))


def run_step(train_step, images, labels, step=0, total_steps=100):
    """Train on one unaugmented batch, and return its metrics."""
    scalars = train_step.get_scalars(step, total_steps)
    inputs = StepInputs(
        {"parts": images[None, :, None], "labels": labels[None, :, None].astype("int32")},
        {name: np.array([value], "float32") for name, value in scalars.items()},
    )
    return {name: np.asarray(x)[0] for name, x in train_step(inputs, step, 1, {}).items()}

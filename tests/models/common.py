import keras
import numpy as np

from capsnet import Config, models
from capsnet.data.info import DatasetInfo
from capsnet.training import tracing


def create_info(shape=(28, 28, 1), class_count=10, **attributes):
    return DatasetInfo(shape, tuple(map(str, range(class_count))), **attributes)


def build_model(info=None, **settings):
    keras.utils.set_random_seed(0)
    return models.build_model(Config(**settings), info or create_info())


def trace_model(info=None, **settings):
    """Return a model that has shapes but allocates no weights."""
    return tracing.trace_model(Config(**settings), info or create_info()).model


def count_parameters(model):
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


def perturb_weights(model):
    """Move every weight off its neutral initial value. Return them in float64, by key."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(weight + random.uniform(0, 0.3, weight.shape).astype("float32"))
    return {key: weight.numpy().astype(float) for key, weight in model.get_named_weights().items()}

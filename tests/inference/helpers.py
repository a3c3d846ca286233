import json

import numpy as np

from capsnet.runs.checkpoints import save_checkpoint
from capsnet.runs.directory import RunDirectory
from tests.support import writers


def write_noisy_test_set(path):
    """Write test images that the `trained` run classifies only in part, and return them."""
    images, labels = writers.create_easy_images(400)
    images = images // 12 + writers.create_noise(400, 12, 12, 1) // 2
    np.savez(path, x_test=images, y_test=labels)
    return images, labels


def write_untrained_run(path, source):
    """Store the model and metadata of `source` as a run directory."""
    run = RunDirectory(path)
    run.write_metadata(source.metadata)
    save_checkpoint(run.get_checkpoint_path("best"), source.model.get_named_weights(), {})
    return path


def parse_json_lines(outcome):
    return [json.loads(line) for line in outcome.output.splitlines()]

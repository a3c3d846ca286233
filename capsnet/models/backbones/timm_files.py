"""Reading a timm checkpoint, `config.json` and `model.safetensors`, from a directory or the Hub."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from capsnet.errors import UserError


def is_directory(source: str) -> bool:
    """Return whether the `--backbone` value `source` is a local directory."""
    return Path(source).expanduser().is_dir()


def fetch_file(source: str, name: str) -> Path:
    """Return the path of the file `name` in the directory or Hugging Face repository `source`."""
    if is_directory(source):
        path = Path(source).expanduser() / name
        if not path.is_file():
            raise UserError(
                f"{path} does not exist. A --backbone directory holds the config.json and "
                "model.safetensors of a timm model."
            )
        return path
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except (OSError, HFValidationError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"--backbone {source} is not a directory, and its {name} could not be downloaded from "
            f"the Hugging Face Hub: {reason} Check the name and the network, or give a directory "
            "that holds config.json and model.safetensors."
        ) from error


def read_config(source: str) -> dict[str, Any]:
    """Return the contents of `config.json`, which has the key `architecture`."""
    path = fetch_file(source, "config.json")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(config, dict) or not isinstance(config.get("architecture"), str):
        raise UserError(
            f"{path} has no 'architecture' entry, so --backbone {source} is not a timm model. "
            "Use one such as timm/resnet18.a1_in1k."
        )
    return config


def read_weights(source: str) -> dict[str, np.ndarray]:
    """Return the arrays of `model.safetensors` by name, in PyTorch's layout."""
    import safetensors.numpy

    path = fetch_file(source, "model.safetensors")
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{path} is not a valid safetensors file: {error}") from error

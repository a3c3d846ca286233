"""capsnet's own packed format, which `capsnet.inference.packed` implements."""

from pathlib import Path

from capsnet.config.schema import Config
from capsnet.exporters.formats.base import ExportFormat, ExportInput, Scorer
from capsnet.inference.packed import write_packed
from capsnet.inference.saved_run import SavedRun


def _write_packed(path: Path, source: ExportInput) -> None:
    write_packed(path, source.model, source.metadata)


def _load_packed(path: Path) -> Scorer:
    return SavedRun.find(Config(run=path)).create_predictor().predict


FORMAT = ExportFormat(".capsnet", _write_packed, _load_packed)

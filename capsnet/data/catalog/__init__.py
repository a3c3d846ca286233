"""The datasets that have a name. A new one is an entry in one of this package's tables."""

from capsnet.data.catalog.benchmarks import BENCHMARKS
from capsnet.data.catalog.external import DOMAIN_ADAPTATION_DATASETS, TFDS_DATASETS
from capsnet.data.catalog.medmnist import MEDMNIST_DATASETS
from capsnet.data.spec import DatasetSpec

DATASETS: dict[str, DatasetSpec] = (
    BENCHMARKS | MEDMNIST_DATASETS | DOMAIN_ADAPTATION_DATASETS | TFDS_DATASETS
)


def find_dataset_name(dataset: str) -> str | None:
    """Return the key in `DATASETS` that `dataset` spells, ignoring case, dashes and underscores."""

    def normalize_name(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    expected = normalize_name(dataset)
    return next((name for name in DATASETS if normalize_name(name) == expected), None)

from .catalog import DATASETS as DATASETS
from .dataset import Dataset as Dataset
from .dataset import Split as Split
from .info import DatasetInfo as DatasetInfo
from .loading import load as load
from .loading import read_dataset as read_dataset
from .pipeline import shuffle_batch as shuffle_batch

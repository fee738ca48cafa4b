"""Tables in, a dataset out."""

from privtune.features.dataset import Dataset
from privtune.features.demo import demo_dataset
from privtune.features.importer import import_tables
from privtune.features.sources import open_dataset
from privtune.features.stats import dataset_stats
from privtune.features.store import save_dataset

__all__ = [
    "Dataset",
    "dataset_stats",
    "demo_dataset",
    "import_tables",
    "open_dataset",
    "save_dataset",
]

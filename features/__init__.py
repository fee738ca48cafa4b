"""Photos and tables in, a dataset out."""

from privtune.core.public import public
from privtune.dataset.dataset import Dataset
from privtune.dataset.store import save_dataset
from privtune.features.demo import demo_dataset
from privtune.features.extraction.api import Extraction, ExtractionProgress, extract
from privtune.features.extraction.submission import submit_extraction
from privtune.features.figures import draw_stats
from privtune.features.importing.fetch import fetch_dataset
from privtune.features.importing.importer import import_tables
from privtune.features.opening import open_dataset
from privtune.features.stats import dataset_stats

__all__ = [
    "Dataset",
    "Extraction",
    "ExtractionProgress",
    "dataset_stats",
    "demo_dataset",
    "draw_stats",
    "extract",
    "fetch_dataset",
    "import_tables",
    "open_dataset",
    "save_dataset",
    "submit_extraction",
]

dataset_stats = public(dataset_stats, __name__)
demo_dataset = public(demo_dataset, __name__)
draw_stats = public(draw_stats, __name__)
extract = public(extract, __name__)
fetch_dataset = public(fetch_dataset, __name__)
import_tables = public(import_tables, __name__)
open_dataset = public(open_dataset, __name__)
save_dataset = public(save_dataset, __name__)
submit_extraction = public(submit_extraction, __name__)

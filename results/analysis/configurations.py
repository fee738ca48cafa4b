"""A search's records grouped by configuration, which the summary and its statistics share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from privtune.results.store.means import ConfigurationResults
from privtune.results.store.records import Record


@dataclass(frozen=True)
class Configuration:
    family: str
    results: ConfigurationResults
    finished: list[Record]
    """The runs that `results` averages: those that finished, without the repeats of a seed."""


def group_by_configuration(records: Iterable[Record]) -> dict[str, Configuration]:
    """Return each configuration by its name."""
    records_by_name = defaultdict(list)
    for record in records:
        if not record.repeat:
            records_by_name[record.name].append(record)

    configurations = {}
    for name, its_records in records_by_name.items():
        finished = [record for record in its_records if record.status == "finished"]
        family = its_records[0].config["model"]
        configurations[name] = Configuration(family, ConfigurationResults(its_records), finished)
    return configurations

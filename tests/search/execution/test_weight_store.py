"""Which weights a search keeps, and their checksums."""

import safetensors.torch
import torch

from privtune.models.training.checkpoint import to_bytes
from privtune.results.store import weights
from privtune.results.store.folder import SearchFolder
from privtune.search.execution import weight_store
from privtune.search.planning.scores import Scores
from privtune.search.spec.loading import load_spec

from plan_support import finished_record

PLAIN = to_bytes({"weight": torch.arange(3.0)})


def test_a_change_of_any_byte_shows():
    checked = weights.with_checksum(PLAIN)
    assert safetensors.torch.load(checked)["weight"].tolist() == [0, 1, 2]
    assert (weights.matches_checksum(checked), weights.matches_checksum(PLAIN)) == (True, None)
    for at in range(len(checked)):
        changed = checked[:at] + bytes([checked[at] ^ 1]) + checked[at + 1 :]
        assert not weights.matches_checksum(changed)


def test_lucky_single_seeds_do_not_push_out_the_first_row(monkeypatch):
    monkeypatch.setattr(weight_store, "CONFIGURATIONS_KEPT", 2)
    spec = load_spec({"seeds": 2, "space": {"width": range(1, 13)}})
    folder, scores = SearchFolder("out"), Scores(spec)
    store = weight_store.WeightStore(folder, spec.objective, scores)

    steady, *lucky = spec.space.configs.values()
    records = [finished_record(run, 0.7) for run in spec.runs(steady)]
    records += [finished_record(spec.runs(one)[0], 0.8 + one.width / 100) for one in lucky]
    for record in records:
        store.write_if_best(record, PLAIN)
        scores.add(record)
        store.delete_superseded(record)

    kept = [weights.weights_file(folder, record).exists() for record in records]
    assert kept[0]
    assert kept[-1]
    assert sum(kept) <= 6

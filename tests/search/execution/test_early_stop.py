"""When equal failures show that a whole search is hopeless."""

from privtune.models.families.mlp import MLP
from privtune.results.store.records import Record
from privtune.search.execution.early_stop import MIN_FAILURES, FailureWatch

CONFIGS = [MLP(lr=lr) for lr in (0.001, 0.1, 10.0)]


def watch_after(outcomes, models=("mlp",), has_results=False):
    """Each outcome is a configuration with its error, or with None if it finished."""
    watch = FailureWatch(CONFIGS, models, has_results)
    for seed, (config, error) in enumerate(outcomes):
        status = "failed" if error else "finished"
        watch.add(Record("id", "name", config.values(), seed, 0, 0, status, 0, 0, error))
    return watch


EVERYWHERE = [(CONFIGS[seed % 3], f"wrong shape {seed}") for seed in range(MIN_FAILURES)]


def test_equal_failures_all_over_the_space_are_hopeless():
    assert not watch_after(EVERYWHERE[:-1]).is_hopeless
    assert watch_after(EVERYWHERE).is_hopeless


def test_failures_at_one_end_of_a_key_are_not_and_the_other_end_goes_next():
    watch = watch_after([(CONFIGS[2], "diverged")] * 50)
    assert not watch.is_hopeless
    assert [watch.would_tell(config) for config in CONFIGS] == [True, False, False]


def test_any_other_outcome_keeps_the_search_going():
    assert not watch_after([(CONFIGS[0], None), *EVERYWHERE]).is_hopeless
    assert not watch_after([(CONFIGS[0], "another error"), *EVERYWHERE]).is_hopeless
    assert not watch_after(EVERYWHERE, has_results=True).is_hopeless
    assert not watch_after(EVERYWHERE, models=["mlp", "svm"]).is_hopeless

"""Optuna's samplers, and how each is told of the trials that came before its round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from optuna.samplers import (
    BaseSampler,
    CmaEsSampler,
    GPSampler,
    QMCSampler,
    RandomSampler,
    TPESampler,
)

from privtune.search.spec.definition import Spec

STARTUP_TRIALS = 10
"""TPE and the Gaussian process draw at random until they know so many trials."""
_POPULATION = 8
"""The trials in one generation of CMA-ES."""


@dataclass(frozen=True)
class Method:
    """One value of the key `sampler`."""

    make: Callable[[int, int], BaseSampler]
    """It takes a seed, and the number of trials that were not drawn but given to it."""
    learns: bool = True
    """Whether its draws depend on the scores, so that its rounds must be small."""
    needs_one_space: bool = False
    """Whether every trial must have every parameter, with lists as positions in them."""
    needs_numbers: bool = False
    """Whether it takes no choices between names, so that those too become positions."""
    counts_its_draws: bool = False
    """Whether it keeps its place in the study, which it finds again by drawing each trial anew."""
    needs_a_liar: bool = False
    """Whether a round's earlier trials get a made-up score. Optuna's own allowance for trials that
    are running makes its Gaussian process several times slower."""


def _tpe(seed: int, given: int) -> BaseSampler:
    startup = STARTUP_TRIALS + given
    options = {"multivariate": True, "group": True, "constant_liar": True}
    return TPESampler(seed=seed, n_startup_trials=startup, **options)  # type: ignore[arg-type]


def _gp(seed: int, given: int) -> BaseSampler:
    return GPSampler(seed=seed, n_startup_trials=STARTUP_TRIALS + given)


def _cmaes(seed: int, given: int) -> BaseSampler:
    # Its default first step is a sixth of a range, and would hardly ever reach the ends of a list.
    return CmaEsSampler(seed=seed, sigma0=0.3, popsize=_POPULATION)


_METHODS: Mapping[str, Method] = {
    "random": Method(lambda seed, _: RandomSampler(seed), learns=False),
    "tpe": Method(_tpe),
    "gp": Method(_gp, needs_one_space=True, needs_a_liar=True),
    "cmaes": Method(_cmaes, needs_one_space=True, needs_numbers=True, counts_its_draws=True),
    "qmc": Method(
        lambda seed, _: QMCSampler(scramble=True, seed=seed),
        learns=False,
        needs_one_space=True,
        counts_its_draws=True,
    ),
}


def method_of(spec: Spec) -> Method:
    own = spec.own_sampler
    if own is None:
        return _METHODS.get(spec.sampler, _METHODS["random"])
    needs_one_space = isinstance(own, GPSampler | CmaEsSampler | QMCSampler)
    needs_numbers = isinstance(own, CmaEsSampler)
    return Method(lambda *_: own, needs_one_space=needs_one_space, needs_numbers=needs_numbers)

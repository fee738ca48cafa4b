"""Fitting `input: unions` to a dataset, which is not known yet when a spec is read."""

from dataclasses import replace

from privtune.dataset.dataset import Dataset
from privtune.dataset.sources import SOURCES
from privtune.models.inputs.input_key import every_union
from privtune.search.spec.definition import Spec


def with_unions_of(dataset: Dataset, spec: Spec) -> Spec:
    """Take the sources that other packages add out of the unions, unless the dataset has them.

    Installing a package then changes no search of another dataset. The unions of privtune's own
    sources stay, because stored searches are known by them. A sampler leaves out what is absent.
    """
    kept = [name for name in SOURCES if SOURCES.is_own(name) or SOURCES[name].is_in(dataset)]
    written = every_union(SOURCES)
    blocks = [
        {**block, "input": every_union(kept)} if block.get("input") == written else block
        for block in spec.space.blocks
    ]
    if blocks == spec.space.blocks:
        return spec
    return replace(spec, space=replace(spec.space, blocks=blocks))

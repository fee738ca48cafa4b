"""Sparse inputs give the numbers of dense ones, and stay sparse."""

import dataclasses
import tracemalloc
from functools import cache

import numpy as np
import pytest
import scipy.sparse
import torch

from privtune.dataset.dataset import Tagging
from privtune.models.backends.stacked import ga_mlp
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.gnn import GNN
from privtune.models.families.mlp import MLP
from privtune.models.inputs import tables
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.inputs.tables import rows_as_matrix
from privtune.models.training.trainer import train

from sources_support import examples_with_every_source
from support import small_dataset
from training_support import assert_same_bits

EXAMPLES = examples_with_every_source()
IMAGES, KINDS = 6000, 5000
DENSE_BYTES = 4 * IMAGES * KINDS


@cache
def wide_examples():
    """Each image has five of `KINDS` entities, and tags with the same numbers."""
    examples = Examples.of(small_dataset(train=IMAGES - 600, held_out=300), ["scenes"])
    image = np.repeat(np.arange(IMAGES), 5)
    entity = np.random.default_rng(0).integers(KINDS // 5, size=(IMAGES, 5))
    entity = (entity + KINDS // 5 * np.arange(5)).ravel()
    names = [f"kind-{number}" for number in range(KINDS)]
    return dataclasses.replace(
        examples,
        entities=names,
        image=image,
        entity=entity,
        count=np.ones(len(image), np.float32),
        confidence=None,
        words={"tags": Tagging(names, image.astype(np.int32), entity.astype(np.int32))},
    )


def peak_bytes(function):
    """NumPy reports its arrays to tracemalloc, and every table of inputs starts as one."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("input_", ["entities", "tags", "all", "image+concepts"])
def test_a_solver_gets_the_same_rows(input_):
    rows = prepare(MLP(input=input_, confidence=True).features(), EXAMPLES).rows
    positions = np.array([7, 0, 7, 31, 2])
    matrix, base = rows_as_matrix(rows, positions)
    assert scipy.sparse.issparse(matrix) == (input_ != "image+concepts")
    np.testing.assert_allclose(matrix + base[None], rows[positions].reshape(5, -1), atol=1e-12)


@pytest.mark.parametrize("input_", ["entities", "tags", "all"])
def test_a_stacked_pack_has_the_same_bits_from_a_sparse_table(input_, monkeypatch):
    config = MLP(input=input_, confidence=True, dropout=0.3, batch_norm=True, max_epochs=2)
    runs = [Run(config, seed) for seed in (1, 2)]
    from_dense = train(runs, EXAMPLES)

    monkeypatch.setattr(tables, "NARROW_COLUMNS", 0)
    monkeypatch.setattr(tables, "SMALL_TABLE_FLOATS", 0)
    for one, other in zip(from_dense, train(runs, EXAMPLES), strict=True):
        assert_same_bits(one, other)


def test_the_stacked_ga_mlp_finds_the_medians_without_a_dense_table(monkeypatch):
    rows = prepare(GAMLP(confidence=True).features(), EXAMPLES).rows
    at_once, _ = ga_mlp.StackedGAMLP.lay_out(rows)
    monkeypatch.setattr(ga_mlp, "_BLOCK_FLOATS", 100)
    in_blocks, usual = ga_mlp.StackedGAMLP.lay_out(rows)

    assert (usual != rows.empty).any()
    np.testing.assert_array_equal(usual, np.quantile(rows[:], 0.5, axis=0, method="lower"))
    np.testing.assert_array_equal(in_blocks, at_once)


@pytest.mark.parametrize(
    ("keys", "is_compiled"),
    [
        ({}, True),
        ({"input": "entities+scenes", "width": 512}, True),
        ({"dropout": 0.5, "normalize": "none"}, True),
        ({"dropout": 0.5, "input": "tags+scenes"}, True),
        ({"dropout": 0.5, "input": "entities+tags", "top_entities": 1000}, True),
        ({"dropout": 0.5}, True),
        ({"dropout": 0.5, "normalize": "none", "top_entities": 1000}, True),
        ({"dropout": 0.5, "batch_norm": True}, False),
    ],
)
def test_wide_inputs_reach_the_form_that_skips_zeros(keys, is_compiled):
    stacking = MLP(**keys).stacking(wide_examples())
    assert (stacking.form_for(torch.device("cpu")) is stacking.compiled) == is_compiled


@pytest.mark.parametrize("keys", [{"dropout": 0.5}, {"input": "all"}])
def test_training_never_makes_the_table_dense(keys):
    run = Run(MLP(max_epochs=1, depth=1, **keys), 1)
    train([run], EXAMPLES)  # what is imported or compiled on first use must not count
    assert peak_bytes(lambda: train([run], wide_examples())) < DENSE_BYTES / 4
    assert run.config.memory(wide_examples()) < DENSE_BYTES / 2


def test_a_solvers_input_stays_sparse():
    def make_input():
        inputs = prepare(MLP(input="all").features(), wide_examples())
        rows_as_matrix(inputs.rows, inputs.train.rows)

    assert peak_bytes(make_input) < DENSE_BYTES / 4


def test_a_graph_model_keeps_its_rows_sparse_and_its_estimate_counts_the_priors():
    encoder = dataclasses.replace(
        GNN().features().fit(EXAMPLES), nodes=GNN().features().nodes.fit(wide_examples())
    )
    assert peak_bytes(lambda: encoder.encode(wide_examples())) < DENSE_BYTES / 4
    assert GNN(batch_size=1).memory(wide_examples()) > 4 * 4 * KINDS**2

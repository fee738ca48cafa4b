"""The private parts of torch and Numba that the fast forms use.

pyproject.toml bounds both libraries. To raise a bound, run these tests, and then the rest of
tests/models, with the new version.
"""

import importlib.metadata
import tomllib
from contextlib import contextmanager

import numba
import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

from privtune.models.backends.stacked.activations import STACKED_ACTIVATIONS
from privtune.models.backends.stacked.functional import _without_loops
from privtune.models.networks.layers import make_activation

from support import ROOT


@contextmanager
def used_by(file, what):
    try:
        yield
    except Exception as error:
        pytest.fail(f"{what} has moved or changed, and models/{file} relies on it: {error!r}")


@pytest.mark.parametrize("library", ["torch", "numba"])
def test_the_installed_version_is_within_an_upper_bound(library):
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = [r.specifier for r in map(Requirement, lines) if r.name == library]
    assert "<" in {bound.operator for bound in allowed}
    assert importlib.metadata.version(library) in allowed


def test_fused_adamw_leaves_the_bare_step_at_a_rate_and_a_decay_of_one():
    update = torch.tensor([5.0, 5.0])
    grad = torch.tensor([2.0, -3.0])
    moments = [torch.zeros(2)], [torch.zeros(2)]
    settings = {"lr": 1.0, "weight_decay": 1.0, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    with used_by("backends/stacked/stack.py", "torch._fused_adamw_"):
        torch._fused_adamw_(
            [update],
            [grad],
            *moments,
            [],
            [torch.ones(())],
            amsgrad=False,
            maximize=False,
            **settings,
        )
        torch.testing.assert_close(update, -grad.sign())


def test_foreach_copy_copies_each_tensor():
    targets = [torch.zeros(1), torch.zeros(2)]
    with used_by("backends/stacked/autograd_net.py", "torch._foreach_copy_"):
        torch._foreach_copy_(targets, (torch.ones(1), torch.ones(2)))
        assert torch.cat(targets).tolist() == [1, 1, 1]


def test_vmaps_loop_over_the_members_can_be_turned_off():
    with used_by("backends/stacked/functional.py", "the switch for vmap's fallback"):
        with _without_loops(), pytest.raises(RuntimeError, match="histc"):
            torch.vmap(torch.histc)(torch.ones(2, 3))
        assert torch._C._functorch._is_vmap_fallback_enabled()


@pytest.mark.parametrize("name", STACKED_ACTIVATIONS)
def test_atens_backward_operators_are_the_gradients_of_the_activations(name):
    x = torch.tensor([-1.0, 0, 2], requires_grad=True)
    make_activation(name)(x).sum().backward()
    with used_by("backends/stacked/activations.py", f"the operator in torch.ops.aten for {name}"):
        activation = STACKED_ACTIVATIONS[name]
        left = x.detach().clone()
        activation.forward(left)
        torch.testing.assert_close(activation.backward(torch.ones(3), left), x.grad)


def test_numba_compiles_without_wrappers_and_reference_counts():
    with used_by("backends/numba/algebra.py", "_nrt, no_cpython_wrapper or no_cfunc_wrapper"):
        first = numba.njit(
            lambda x: x[0], _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
        )
        assert numba.njit(lambda x: first(x), _nrt=False)(np.array([7])) == 7
        (compiled,) = first.overloads.values()
        assert not compiled.target_context.enable_nrt


def test_numbas_code_generation_helpers_are_there():
    with used_by("backends/numba/simd.py", "numba.core.cgutils"):
        from numba.core import cgutils

        for name in ("get_or_insert_function", "int32_t", "intp_t", "true_bit", "voidptr_t"):
            getattr(cgutils, name)

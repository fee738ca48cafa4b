"""The one formula of the fast forms' optimisers, against torch's own."""

import pytest
import torch

from privtune.models.families.mlp import MLP
from privtune.models.training.optimizers import make_optimizer
from privtune.models.update_rules import UPDATE_RULES, coefficients, update


@pytest.mark.parametrize("name", UPDATE_RULES)
@pytest.mark.parametrize("momentum", [0, 0.8])
def test_it_takes_torchs_steps(name, momentum):
    generator = torch.Generator().manual_seed(0)
    value, *grads = torch.randn(6, 10, dtype=torch.float64, generator=generator)
    parameter = torch.nn.Parameter(value.clone())
    config = MLP(optimizer=name, lr=0.1, momentum=momentum, weight_decay=0.2)
    optimizer = make_optimizer([parameter], config)

    mean = square = torch.zeros_like(value)
    for step, grad in enumerate(grads, 1):
        by = coefficients(UPDATE_RULES[name], 0.1, momentum, 0.2, step, float)
        value, mean, square = update(value, grad, mean, square, by, torch.sqrt)
        parameter.grad = grad.clone()
        optimizer.step()
    torch.testing.assert_close(value, parameter.detach(), rtol=0, atol=1e-12)

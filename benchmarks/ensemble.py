"""The training protocol for all seeds of a configuration at once, with `torch.func.vmap`.

It follows PyTorch's tutorial on model ensembling: stack the modules' state, and map a functional
call over it. Each seed keeps its own batches, rate, best epoch and stop, as in plain.py.
"""

import copy

import numpy as np
import torch
from plain import Referee, loss_weights, make_optimizer, predict
from torch import nn
from torch.func import functional_call, stack_module_state, vmap

from privtune.models.randomness import batch_order


class Ensemble:
    """Models of one configuration, with one fused optimiser over their stacked parameters."""

    def __init__(self, models, config):
        self.config = config
        self.base = copy.deepcopy(models[0]).to("meta")
        self.parameters, self.buffers = stack_module_state(models)
        self.optimizer = make_optimizer(self.parameters.values(), config)
        self.shares = None

    def __call__(self, x, x_axis=0):
        def call(parameters, buffers, x):
            return functional_call(self.base, (parameters, buffers), (x,))

        mapped = vmap(call, (0, 0, x_axis), randomness="different")
        return mapped(self.parameters, self.buffers, x)

    def set_rates(self, rates):
        self.optimizer.param_groups[0]["lr"] = max(rates)
        self.shares = None
        if min(rates) < max(rates):
            self.shares = next(iter(self.parameters.values())).new_tensor(rates) / max(rates)

    @torch.no_grad()
    def step(self):
        """The optimiser has one rate, so a model with a lower one takes a share of the step."""
        if self.shares is None:
            self.optimizer.step()
            return
        before = [parameter.clone() for parameter in self.parameters.values()]
        self.optimizer.step()
        for parameter, old in zip(self.parameters.values(), before, strict=True):
            shares = self.shares.view(-1, *[1] * (parameter.ndim - 1))
            torch.lerp(old, parameter, shares, out=parameter)

    def state_of(self, member):
        return {name: x[member].detach() for name, x in (self.parameters | self.buffers).items()}

    def keep(self, members):
        """Drop the models that have stopped, so that they cost nothing more."""
        state = self.optimizer.state_dict()
        state["state"] = {
            parameter: {name: x[members] if x.ndim else x for name, x in moments.items()}
            for parameter, moments in state["state"].items()
        }
        self.parameters = {
            name: x.detach()[members].requires_grad_(x.requires_grad)
            for name, x in self.parameters.items()
        }
        self.buffers = {name: x[members] for name, x in self.buffers.items()}
        self.optimizer = make_optimizer(self.parameters.values(), self.config)
        self.optimizer.load_state_dict(state)


def train_ensemble(models, runs, data):
    """Return a `PlainResult` for each of `runs`, which differ only in their seeds."""
    config = runs[0].config
    (x, y), (x_val, y_val), test = data
    weight = loss_weights(config, x, y)
    smoothing = config.label_smoothing
    ensemble = Ensemble(models, config)
    # torch's schedulers need an optimiser for each model. These only hold its rate.
    rates = [torch.optim.SGD(model.parameters(), config.lr) for model in models]
    referees = [Referee(config, rate, y_val, weight) for rate in rates]
    for rate in rates:
        rate.step()  # the schedulers expect it, and without gradients it changes nothing

    going = list(range(len(runs)))
    for epoch in range(1, config.max_epochs + 1):
        ensemble.base.train()
        ensemble.set_rates([referees[model].lr for model in going])
        orders = np.stack([batch_order(runs[model].seed, epoch, len(y)) for model in going])
        orders = torch.from_numpy(orders).to(x.device)
        losses = []
        for start in range(0, len(y) - config.smallest_batch + 1, config.batch_size):
            images = orders[:, start : start + config.batch_size]
            batch = x.index_select(0, images.flatten()).unflatten(0, images.shape)
            labels = y[images]
            ensemble.optimizer.zero_grad(set_to_none=True)
            by_image = nn.functional.cross_entropy(
                ensemble(batch).mT, labels, weight, reduction="none", label_smoothing=smoothing
            )
            loss = by_image.mean(1) if weight is None else by_image.sum(1) / weight[labels].sum(1)
            loss.sum().backward()
            ensemble.step()
            losses.append(loss.detach())

        ensemble.base.eval()
        logits = predict(lambda part: ensemble(part, x_axis=None), config, x_val)
        mean_losses = torch.stack(losses).mean(0).tolist()
        for member, model in enumerate(going):
            referees[model].observe(mean_losses[member], logits[member], ensemble.state_of(member))

        members = [member for member, model in enumerate(going) if not referees[model].stopped]
        if not members:
            break
        if len(members) < len(going):
            ensemble.keep(members)
            going = [going[member] for member in members]

    return [referee.finish(model, *test) for referee, model in zip(referees, models, strict=True)]

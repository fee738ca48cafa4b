"""Weights and unfinished runs as safetensors, which holds numbers and nothing that runs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch

from privtune.models.config import Weights

_PARTS = ("best", "weights", "optimiser")


def to_bytes(weights: Weights, **metadata: str) -> bytes:
    # The format refuses tensors that share memory, so each is copied.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in weights.items()}
    return safetensors.torch.save(copies, metadata or None)


@dataclass(frozen=True)
class Checkpoint:
    """A run between two epochs."""

    schedule: dict[str, Any]
    """The `state_dict` of its `Schedule`."""
    curves: dict[str, list[float]]
    best: Weights
    """The weights of the best epoch so far."""
    weights: Weights
    optimiser: Weights

    def to_bytes(self) -> bytes:
        tensors = {
            f"{part}/{name}": tensor
            for part in _PARTS
            for name, tensor in getattr(self, part).items()
        }
        text = json.dumps({"schedule": self.schedule, "curves": self.curves})
        tensors["history"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        return to_bytes(tensors, epoch=str(self.schedule["epochs"]))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.torch.load(data)
        history = json.loads(tensors.pop("history").numpy().tobytes())
        parts: dict[str, Weights] = {part: {} for part in _PARTS}
        for stored_name, tensor in tensors.items():
            part, name = stored_name.split("/", 1)
            parts[part][name] = tensor
        return cls(history["schedule"], history["curves"], **parts)


def is_whole(file: Path) -> bool:
    """Return whether a safetensors file is there and not cut short."""
    return _metadata(file) is not None


def epoch_of(file: Path) -> int:
    """Return the epochs done in a checkpoint, or 0 if it is not there or cut short."""
    return int((_metadata(file) or {}).get("epoch", 0))


def _metadata(file: Path) -> dict[str, str] | None:
    try:
        with safetensors.safe_open(file, "pt") as opened:
            return dict(opened.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return None

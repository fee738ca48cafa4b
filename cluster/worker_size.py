"""What a worker reserves. This module does not import Ray, which takes seconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerSize:
    """What one worker process reserves."""

    cpus: float
    gpus: float = 0

    def __str__(self) -> str:
        cpus = f"{self.cpus:g} CPU" if self.cpus <= 1 else f"{self.cpus:g} CPUs"
        return f"{self.gpus:g} GPU and {cpus}" if self.gpus else cpus

    @property
    def bundle(self) -> dict[str, float]:
        """The same in Ray's terms."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

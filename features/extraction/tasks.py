"""What passes between the driver and a worker."""

from dataclasses import dataclass, field

from privtune.dataset.dataset import Floats
from privtune.features.extraction.stages import OutputSchema

MEMORY_ADVICE = "Try fewer --workers, a larger --gpus-per-worker, or smaller models and sizes."


@dataclass(frozen=True)
class PhotoTask:
    """One photo for a worker to compute."""

    data: bytes
    """The content of the photo's file, so that workers need no shared disk."""
    stages: tuple[str, ...]
    """The names of the stages that the cache lacks for this photo."""
    cached_objects: Floats | None = None
    """The photo's detections, if `regions` needs them and the detector does not run again."""


@dataclass
class PhotoResult:
    """A photo's features, or the reason why it has none."""

    features: dict[str, Floats] = field(default_factory=dict)
    """`[rows, width]` by the name of the stage."""
    failure: str | None = None
    unreadable: bool = False
    """Whether the file itself is at fault, so that another attempt would fail too."""


@dataclass(frozen=True)
class Device:
    """What a worker computes on."""

    name: str
    host: str
    node_id: str
    """Ray's id of the node."""
    gpu_ids: tuple[str, ...]


@dataclass(frozen=True)
class Loaded:
    """What a worker reports once it has its networks."""

    schemas: dict[str, OutputSchema]
    """What each stage gives."""
    left_in_torch: dict[str, str]
    """By the name of a network, why it could not move to ONNX Runtime."""


@dataclass(frozen=True)
class DeviceFault:
    """Why a whole batch has no results. It is the GPU or the memory that failed, and no photo."""

    cause: str
    is_out_of_memory: bool

"""Image classifiers, for their logits or for the features below them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from privtune.dataset.dataset import Floats, distinct_names
from privtune.dataset.decoding import resize_to_square
from privtune.features.extraction.networks.base import Forward
from privtune.features.extraction.networks.precision import autocast, quantize_if_int8
from privtune.features.extraction.places365 import SCENE_NAMES
from privtune.features.extraction.stages import OutputSchema
from privtune.features.extraction.weights import PLACES_NAMES

_IMAGENET_MEAN_AND_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MAX_IMAGES_PER_CALL = 32
"""A batch of photos can hold hundreds of regions, so this limit bounds the memory."""


@dataclass
class LoadedClassifier:
    """A loaded classifier, which several stages can share."""

    module: nn.Module
    features: Callable[[Tensor], Tensor]
    logits: Callable[[Tensor], Tensor]
    class_names: list[str]
    mean_and_std: tuple[Sequence[float], Sequence[float]] = _IMAGENET_MEAN_AND_STD
    fixed_size: int | None = None
    """The only size of input that the model takes, if it has one."""

    def remove_head(self) -> nn.Module:
        """Return the module that gives `features`. The classifier gives no logits after this."""
        if isinstance(self.module, nn.Sequential):
            return self.module[0]
        self.module.reset_classifier(0)  # type: ignore[operator]
        return self.module


def load_classifier(
    library: str, folder: Path, precision: str, device: torch.device
) -> LoadedClassifier:
    classifier = _load_timm(folder) if library == "timm" else _load_checkpoint(folder)
    classifier.module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    quantize_if_int8(classifier.module, precision, device)
    return classifier


def _load_timm(folder: Path) -> LoadedClassifier:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    config = model.pretrained_cfg

    names = json.loads((folder / "config.json").read_bytes()).get("label_names")
    if not names:
        imagenet_subset = infer_imagenet_subset(model)
        if imagenet_subset:
            # A description lists synonyms, as in "tench, Tinca tinca". The first one is the name.
            describe = ImageNetInfo(imagenet_subset).index_to_description
            names = [describe(index).split(",")[0] for index in range(model.num_classes)]

    return LoadedClassifier(
        module=model,
        features=lambda images: model.forward_head(model.forward_features(images), pre_logits=True),
        logits=model,
        class_names=names or _numbered_names(model.num_classes),
        mean_and_std=(config["mean"], config["std"]),
        fixed_size=config["input_size"][-1] if config.get("fixed_input_size") else None,
    )


def _load_checkpoint(folder: Path) -> LoadedClassifier:
    """Load a torchvision ResNet as Places365 publishes it, or from its bare `state_dict`."""
    from torchvision import models

    stored = torch.load(folder / "model.pth", "cpu", weights_only=True)
    stored_state = stored.get("state_dict", stored)
    # Places365 was saved from `DataParallel`, which puts this prefix before every name.
    state = {name.removeprefix("module."): tensor for name, tensor in stored_state.items()}
    architecture = stored.get("arch", "resnet50")
    if "fc.weight" not in state or architecture not in models.list_models(include="*res*"):
        raise ValueError("it is not a torchvision ResNet. Other architectures load as timm:NAME")

    class_count = len(state["fc.weight"])
    backbone = models.get_model(architecture, num_classes=class_count)
    backbone.load_state_dict(state)
    head = backbone.fc
    backbone.fc = nn.Identity()
    model = nn.Sequential(backbone, head)

    names = _read_places_names(folder / PLACES_NAMES)
    if len(names) != class_count:
        is_places365 = class_count == len(SCENE_NAMES)
        names = list(SCENE_NAMES) if is_places365 else _numbered_names(class_count)
    return LoadedClassifier(module=model, features=backbone, logits=model, class_names=names)


def _read_places_names(path: Path) -> list[str]:
    """Return `airfield` for the line `/a/airfield 0`, and so on. A missing file has no names."""
    if not path.exists():
        return []
    lines = path.read_text(errors="replace").splitlines()
    categories = [line.split()[0] for line in lines if line.strip()]
    return [category.split("/", 2)[-1] for category in categories]


def _numbered_names(class_count: int) -> list[str]:
    return [f"class-{index:03}" for index in range(class_count)]


class ImageClassifier:
    """Gives the logits or the features of a whole photo, which is stretched to a square."""

    def __init__(
        self,
        classifier: LoadedClassifier,
        gives_logits: bool,
        size: int,
        precision: str,
        device: torch.device,
    ) -> None:
        compute = classifier.logits if gives_logits else classifier.features
        self.forward = Forward(
            classifier.module,
            compute=lambda images: [compute(images)],
            inputs_of=lambda image: [self._normalized(self.prepare(image)[None])],
        )
        self._size = classifier.fixed_size or size
        self._precision = precision
        self._device = device
        mean, std = classifier.mean_and_std
        self._mean = torch.tensor(mean, device=device)[:, None, None]
        self._std = torch.tensor(std, device=device)[:, None, None]

        if gives_logits:
            names = classifier.class_names
            if not names:
                raise ValueError("it has no classifier, so it gives no logits")
            self.schema = OutputSchema(len(names), distinct_names(names))
        else:
            # Running a blank image is the one way to learn the width that works for every model.
            blank = self.prepare(Image.new("RGB", (1, 1)))
            self.schema = OutputSchema(width=self.run([blank]).shape[1])

    def prepare(self, image: Image.Image, box: Floats | None = None) -> Tensor:
        """Return the bytes `[size, size, 3]` of the image, or of the part under `box`."""
        return torch.from_numpy(resize_to_square(image, self._size, box))

    def infer(self, prepared: Sequence[Tensor]) -> list[Floats]:
        """Return `[1, width]` for each photo."""
        return list(self.run(prepared)[:, None])

    def run(self, prepared: Sequence[Tensor]) -> Floats:
        """Return `[images, width]`."""
        outputs = []
        for chunk in torch.stack(list(prepared)).split(_MAX_IMAGES_PER_CALL):
            normalized = self._normalized(chunk)
            with autocast(self._precision, self._device):
                (rows,) = self.forward.compute(normalized)
            outputs.append(rows.float().cpu())
        return torch.cat(outputs).numpy()

    def _normalized(self, images: Tensor) -> Tensor:
        pixels = images.to(self._device).permute(0, 3, 1, 2)
        return (pixels / 255 - self._mean) / self._std


class RegionClassifier:
    """Gives the features of each detected box."""

    def __init__(self, classifier: ImageClassifier) -> None:
        self._classifier = classifier
        self.schema = classifier.schema
        self.forward = classifier.forward

    def prepare(self, image: Image.Image) -> Image.Image:
        """Return the whole image, because the boxes are not known before the detector has run."""
        return image

    def infer(self, prepared: Sequence[tuple[Image.Image, Floats]]) -> list[Floats]:
        """Take each photo with its detections, `[objects, 6]`, and return `[objects, width]`."""
        crops = []
        for image, objects in prepared:
            boxes = objects[:, 2:]
            crops += [self._classifier.prepare(image, box) for box in boxes]

        no_rows = np.empty((0, self.schema.width), np.float32)
        rows = self._classifier.run(crops) if crops else no_rows
        photo_ends = np.cumsum([len(objects) for _, objects in prepared])
        return np.split(rows, photo_ends[:-1])

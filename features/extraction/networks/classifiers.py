"""Image classifiers, for their logits or for the features below them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from privtune.features.dataset import Floats, distinct_names
from privtune.features.extraction.decoding import square
from privtune.features.extraction.networks.precision import computing_in, convert
from privtune.features.extraction.stages import Output
from privtune.features.extraction.weights import PLACES_NAMES

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CHUNK = 32


@dataclass
class LoadedClassifier:
    """A loaded classifier, which several stages can share."""

    module: nn.Module
    features: Callable[[Tensor], Tensor]
    logits: Callable[[Tensor], Tensor]
    names: list[str]
    statistics: tuple[Sequence[float], Sequence[float]] = _IMAGENET
    fixed_size: int | None = None

    def headless(self) -> nn.Module:
        """Return the module that gives `features`. The classifier gives no logits after this."""
        if isinstance(self.module, nn.Sequential):
            return self.module[0]
        self.module.reset_classifier(0)  # type: ignore[operator]
        return self.module


def load_classifier(
    library: str, folder: Path, precision: str, device: torch.device
) -> LoadedClassifier:
    classifier = _timm(folder) if library == "timm" else _checkpoint(folder)
    classifier.module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    convert(classifier.module, precision, device)
    return classifier


def _timm(folder: Path) -> LoadedClassifier:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    config, classes = model.pretrained_cfg, range(model.num_classes)
    names = json.loads((folder / "config.json").read_bytes()).get("label_names")
    if not names and (subset := infer_imagenet_subset(model)):
        describe = ImageNetInfo(subset).index_to_description
        names = [describe(index).split(",")[0] for index in classes]
    return LoadedClassifier(
        model,
        lambda x: model.forward_head(model.forward_features(x), pre_logits=True),
        model,
        names or _numbered(len(classes)),
        (config["mean"], config["std"]),
        config["input_size"][-1] if config.get("fixed_input_size") else None,
    )


def _checkpoint(folder: Path) -> LoadedClassifier:
    """Load a torchvision ResNet as Places365 publishes it, or from its bare `state_dict`."""
    from torchvision import models

    stored = torch.load(folder / "model.pth", "cpu", weights_only=True)
    state = {k.removeprefix("module."): v for k, v in stored.get("state_dict", stored).items()}
    architecture = stored.get("arch", "resnet50")
    if "fc.weight" not in state or architecture not in models.list_models(include="*res*"):
        raise ValueError("it is not a torchvision ResNet. Other architectures load as timm:NAME")
    classes = len(state["fc.weight"])
    model = models.get_model(architecture, num_classes=classes)
    model.load_state_dict(state)
    head, model.fc = model.fc, nn.Identity()

    listed = folder / PLACES_NAMES  # with lines such as "/a/airfield 0"
    lines = listed.read_text(errors="replace").splitlines() if listed.exists() else []
    names = [line.split()[0].split("/", 2)[-1] for line in lines if line.strip()]
    whole = nn.Sequential(model, head)
    return LoadedClassifier(
        whole, model, whole, names if len(names) == classes else _numbered(classes)
    )


def _numbered(classes: int) -> list[str]:
    return [f"class-{index:03}" for index in range(classes)]


class ImageClassifier:
    """The logits or the features of a whole photo, squashed to a square."""

    def __init__(
        self,
        classifier: LoadedClassifier,
        logits: bool,
        size: int,
        precision: str,
        device: torch.device,
    ) -> None:
        self._run = classifier.logits if logits else classifier.features
        self._size, self._precision, self._device = classifier.fixed_size or size, precision, device
        self._mean, self._std = (
            torch.tensor(values, device=device)[:, None, None] for values in classifier.statistics
        )
        if logits and not classifier.names:
            raise ValueError("it has no classifier, so it gives no logits")
        self.output = (
            Output(len(classifier.names), distinct_names(classifier.names))
            if logits
            else Output(self.rows([self.prepare(Image.new("RGB", (1, 1)))]).shape[1])
        )

    def prepare(self, image: Image.Image, box: Floats | None = None) -> Tensor:
        return torch.from_numpy(square(image, self._size, box))

    def infer(self, prepared: Sequence[Tensor]) -> list[Floats]:
        return list(self.rows(prepared)[:, None])

    def rows(self, prepared: Sequence[Tensor]) -> Floats:
        outputs = []
        for chunk in torch.stack(list(prepared)).split(_CHUNK):
            x = (chunk.to(self._device).permute(0, 3, 1, 2) / 255 - self._mean) / self._std
            with computing_in(self._precision, self._device):
                outputs.append(self._run(x).float().cpu())
        return torch.cat(outputs).numpy()


class RegionClassifier:
    """The features of each detected box."""

    def __init__(self, classifier: ImageClassifier) -> None:
        self._classifier, self.output = classifier, classifier.output

    def prepare(self, image: Image.Image) -> Image.Image:
        return image  # the boxes are not known yet

    def infer(self, prepared: Sequence[tuple[Image.Image, Floats]]) -> list[Floats]:
        """Take each photo with the rows of its objects."""
        crops = [
            self._classifier.prepare(image, row[2:])
            for image, objects in prepared
            for row in objects
        ]
        rows = self._classifier.rows(crops) if crops else np.empty((0, self.output.width), "f4")
        return np.split(rows, np.cumsum([len(objects) for _, objects in prepared])[:-1])

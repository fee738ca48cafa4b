"""The real architectures with seeded weights, in the files that their makers publish.

They compute as fast as the real ones but recognise nothing, so they serve only for timing
and tests.
"""

import json
import os
import tempfile

import torch
import torchvision
from torch import nn

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())


def _fit_batch_norms(model, inputs):
    """Fit the batch norms, without which a random network gives every image the same output."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.constant_(module.weight, 0.5)
            nn.init.constant_(module.bias, 0.5)
    with torch.no_grad():
        model.train()(inputs)
    return model.eval()


def _random_images():
    """Return smooth random images, `[4, 3, 128, 128]`, with values from 0 to 1."""
    return nn.functional.interpolate(torch.rand(4, 3, 6, 6), 128, mode="bilinear")


def yolo(path, name="yolov8n"):
    """Write an Ultralytics detector of COCO's classes to `path`."""
    from ultralytics import YOLO

    from privtune.features.published import COCO_CLASSES

    torch.manual_seed(0)
    detector = YOLO(f"{name}.yaml")
    _fit_batch_norms(detector.model, _random_images())
    detector.model.names = dict(enumerate(COCO_CLASSES))

    # These branches give the class scores. They are set so that a few boxes pass the threshold.
    for branch in detector.model.model[-1].cv3:
        nn.init.normal_(branch[-1].weight, std=2.5 / branch[-1].in_channels ** 0.5)
        nn.init.constant_(branch[-1].bias, -4)
    torch.save({"model": detector.model, "train_args": {"task": "detect"}}, path)
    return path


def places365(path, name="resnet50"):
    """Write a ResNet to `path`, in the format of the Places365 checkpoints."""
    torch.manual_seed(0)
    model = _fit_batch_norms(
        torchvision.models.get_model(name, num_classes=365), 4 * _random_images() - 2
    )
    state = {f"module.{key}": tensor for key, tensor in model.state_dict().items()}
    stored = {"arch": name, "epoch": 90, "state_dict": state}
    torch.save(stored, path, _use_new_zipfile_serialization=False)
    return path


def timm_folder(folder, name):
    """Write a timm model to `folder`, with the files that it has on the Hugging Face Hub."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(name)
    folder.mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "num_classes": 1000, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return folder

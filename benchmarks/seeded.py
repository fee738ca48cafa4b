"""The real architectures with seeded weights, in the files that their makers publish.

They compute as fast as the real ones and see nothing, so they serve timing and plumbing only.
"""

import json
import os
import tempfile

import torch
import torchvision
from torch import nn

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())


def _settle(model, inputs):
    """Fit the batch norms, without which a random network gives every image the same output."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.constant_(module.weight, 0.5)
            nn.init.constant_(module.bias, 0.5)
    with torch.no_grad():
        model.train()(inputs)
    return model.eval()


def _pictures():
    return nn.functional.interpolate(torch.rand(4, 3, 6, 6), 128, mode="bilinear")


def yolo(path, name="yolov8n"):
    from ultralytics import YOLO

    from privtune.features.published import COCO_CLASSES

    torch.manual_seed(0)
    detector = YOLO(f"{name}.yaml")
    _settle(detector.model, _pictures()).names = dict(enumerate(COCO_CLASSES))
    for branch in detector.model.model[-1].cv3:  # so that a few boxes pass the threshold
        nn.init.normal_(branch[-1].weight, std=2.5 / branch[-1].in_channels ** 0.5)
        nn.init.constant_(branch[-1].bias, -4)
    torch.save({"model": detector.model, "train_args": {"task": "detect"}}, path)
    return path


def places365(path, name="resnet50"):
    torch.manual_seed(0)
    model = _settle(torchvision.models.get_model(name, num_classes=365), 4 * _pictures() - 2)
    state = {f"module.{key}": tensor for key, tensor in model.state_dict().items()}
    stored = {"arch": name, "epoch": 90, "state_dict": state}
    torch.save(stored, path, _use_new_zipfile_serialization=False)
    return path


def timm_folder(folder, name):
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(name)
    folder.mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "num_classes": 1000, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return folder

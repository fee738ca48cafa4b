"""Object detectors: Ultralytics' and Hugging Face's."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from privtune.features.dataset import Floats, distinct_names
from privtune.features.extraction.networks.base import by_shape
from privtune.features.extraction.networks.precision import computing_in, convert
from privtune.features.extraction.stages import Output

_ROW = 6
_Prepared = tuple[Tensor, tuple[int, int]]
"""The input, and the photo's height and width."""


class UltralyticsDetector:
    """The steps of `YOLO.predict`, taken apart so that resizing can overlap inference."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], device: torch.device) -> None:
        from ultralytics import YOLO
        from ultralytics.utils import nms

        # At its time limit, NMS would give the rest of a batch no objects, with only a warning.
        nms.non_max_suppression = partial(nms.non_max_suppression, max_time_img=float("inf"))
        model = YOLO(folder / "model.pt")
        if model.task not in ("detect", "segment", "pose"):
            raise ValueError(f"its task is {model.task}, which gives no upright boxes")
        threads = torch.get_num_threads()
        model.predict(
            np.zeros((32, 32, 3), np.uint8),
            imgsz=settings["size"],
            conf=settings["confidence"],
            iou=settings["nms"],
            max_det=settings["max_objects"],
            device=device,
            verbose=False,
        )
        torch.set_num_threads(threads)  # it sets its own, whatever Ray allotted
        self._predictor, self._device, self._precision = (
            model.predictor,
            device,
            settings["precision"],
        )
        convert(self._predictor.model.backend.model, self._precision, device)
        self.output = Output(
            _ROW, distinct_names([model.names[i] for i in range(len(model.names))])
        )

    def prepare(self, image: Image.Image) -> _Prepared:
        bgr = np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, -1, 3)
        return self._predictor.preprocess([bgr]), (image.height, image.width)

    def infer(self, prepared: Sequence[_Prepared]) -> list[Floats]:
        def detect(batch: Tensor, positions: list[int]) -> list[Floats]:
            with computing_in(self._precision, self._device):
                raw = _as_float32(self._predictor.inference(batch))
            # Only the photos' shapes are read from here on.
            shapes = [np.broadcast_to(np.uint8(0), (*prepared[at][1], 3)) for at in positions]
            self._predictor.batch = ([""] * len(batch),)
            found = (result.boxes for result in self._predictor.postprocess(raw, batch, shapes))
            return [_rows(boxes.cls, boxes.conf, boxes.xyxy) for boxes in found]

        return by_shape([tensor for tensor, _ in prepared], detect)


class HuggingFaceDetector:
    def __init__(self, folder: Path, settings: Mapping[str, Any], device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        self._settings, self._device = settings, device
        self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self._model, loading = AutoModelForObjectDetection.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise ValueError(f"it has no weights for {missing[0]}")
        convert(self._model.to(device).eval(), settings["precision"], device)

        size, side = dict(self._processor.size), settings["size"]
        self._size = (
            {"shortest_edge": side, "longest_edge": max(side, size.get("longest_edge") or 4 * side)}
            if size.get("shortest_edge")
            else {"height": side, "width": side}
        )
        # COCO's label ids have gaps, which these models call N/A.
        labels = {i: n for i, n in sorted(self._model.config.id2label.items()) if n != "N/A"}
        self._entities = torch.full((max(self._model.config.id2label) + 1,), -1, device=device)
        self._entities[list(labels)] = torch.arange(len(labels), device=device)
        self.output = Output(_ROW, distinct_names(list(labels.values())))

    def prepare(self, image: Image.Image) -> _Prepared:
        inputs = self._processor(images=image, size=self._size, return_tensors="pt")
        return inputs["pixel_values"], (image.height, image.width)

    def infer(self, prepared: Sequence[_Prepared]) -> list[Floats]:
        def detect(batch: Tensor, positions: list[int]) -> list[Floats]:
            with computing_in(self._settings["precision"], self._device):
                raw = self._model(pixel_values=batch.to(self._device))
            raw.logits, raw.pred_boxes = raw.logits.float(), raw.pred_boxes.float()
            found = self._processor.post_process_object_detection(
                raw, self._settings["confidence"], [prepared[at][1] for at in positions]
            )
            return [self._best(**objects) for objects in found]

        return by_shape([tensor for tensor, _ in prepared], detect)

    def _best(self, labels: Tensor, scores: Tensor, boxes: Tensor) -> Floats:
        entities = self._entities[labels]
        order = scores.argsort(descending=True, stable=True)
        kept = order[entities[order] >= 0][: self._settings["max_objects"]]
        return _rows(entities[kept], scores[kept], boxes[kept])


def _rows(entities: Tensor, confidences: Tensor, corners: Tensor) -> Floats:
    """Return rows in the order of `Detections`, which the regions' features then share."""
    sides = corners[:, 2:] - corners[:, :2]
    rows = torch.column_stack([entities.float(), confidences, corners[:, :2], sides]).cpu().numpy()
    return rows[np.lexsort((-rows[:, 1], rows[:, 0]))]


def _as_float32(raw: Any) -> Any:
    if isinstance(raw, list | tuple):
        return type(raw)(map(_as_float32, raw))
    return raw.float() if isinstance(raw, Tensor) else raw

"""Object detectors: Ultralytics' and Hugging Face's."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from privtune.core.errors import PrivtuneError
from privtune.dataset.dataset import Floats, distinct_names
from privtune.features.extraction.networks.base import Forward, run_by_shape
from privtune.features.extraction.networks.hugging_face import load_model
from privtune.features.extraction.networks.precision import autocast, quantize_if_int8
from privtune.features.extraction.networks.shared_install import ultralytics_problem
from privtune.features.extraction.stages import OutputSchema

_ROW_WIDTH = 6
"""A detection's row holds its entity, its confidence and the four numbers of its box."""


class _DetectorInput(NamedTuple):
    pixels: Tensor
    """A batch of one photo, resized for the network."""
    photo_shape: tuple[int, int]
    """The height and width of the photo, in which the boxes are given."""


class UltralyticsDetector:
    """The steps of `YOLO.predict`, taken apart so that resizing can overlap inference."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], device: torch.device) -> None:
        if problem := ultralytics_problem():
            raise PrivtuneError(problem)

        from ultralytics import YOLO
        from ultralytics.utils import nms

        # At its time limit, NMS would give the rest of a batch no objects, with only a warning.
        nms.non_max_suppression = partial(nms.non_max_suppression, max_time_img=float("inf"))
        model = YOLO(folder / "model.pt")
        if model.task not in ("detect", "segment", "pose"):
            raise ValueError(f"its task is {model.task}, which gives no upright boxes")

        # The first prediction builds the predictor. It also sets a thread count of its own,
        # whatever Ray allotted, so ours is restored after it.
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
        torch.set_num_threads(threads)

        self._predictor = model.predictor
        self._device = device
        self._precision = settings["precision"]
        module = self._predictor.model.backend.model
        quantize_if_int8(module, self._precision, device)
        # The head would keep the anchors of the last shape, and a traced graph would then fix them.
        module.model[-1].dynamic = True
        self.forward = Forward(
            module,
            compute=self._predict,
            inputs_of=lambda image: [self._scaled(self.prepare(image).pixels)],
        )
        names = [model.names[index] for index in range(len(model.names))]
        self.schema = OutputSchema(_ROW_WIDTH, distinct_names(names))

    def prepare(self, image: Image.Image) -> _DetectorInput:
        # Ultralytics takes arrays with their channels in the order blue, green, red.
        bgr = np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, -1, 3)
        (padded,) = self._predictor.pre_transform([bgr])
        return _DetectorInput(torch.from_numpy(padded)[None], (image.height, image.width))

    def infer(self, prepared: Sequence[_DetectorInput]) -> list[Floats]:
        def detect(batch: Tensor, positions: list[int]) -> list[Floats]:
            batch = self._scaled(batch)
            with autocast(self._precision, self._device):
                raw = [output.float() for output in self.forward.compute(batch)]

            # Postprocessing asks for the photos and their paths, but reads only their shapes. So
            # it gets arrays that take no memory, and empty paths.
            shapes = [prepared[position].photo_shape for position in positions]
            blank_photos = [np.broadcast_to(np.uint8(0), (*shape, 3)) for shape in shapes]
            self._predictor.batch = ([""] * len(batch),)
            results = self._predictor.postprocess(raw, batch, blank_photos)
            boxes_by_photo = [result.boxes for result in results]
            return [_to_rows(boxes.cls, boxes.conf, boxes.xyxy) for boxes in boxes_by_photo]

        return run_by_shape([photo.pixels for photo in prepared], detect)

    def _scaled(self, bgr_bytes: Tensor) -> Tensor:
        """Turn `[images, height, width, 3]` into `[images, 3, height, width]`, RGB from 0 to 1."""
        return bgr_bytes.to(self._device).permute(0, 3, 1, 2).contiguous().flip(1) / 255

    def _predict(self, batch: Tensor) -> list[Tensor]:
        """Return the candidate boxes, and after them the prototypes of a model that has masks."""
        predictions, _for_training = self._predictor.inference(batch)
        return [predictions] if isinstance(predictions, Tensor) else list(predictions)


class HuggingFaceDetector:
    """An object detector of the Transformers library, such as DETR."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        self._settings = settings
        self._device = device
        self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self._model, _ = load_model(AutoModelForObjectDetection, folder)
        quantize_if_int8(self._model.to(device), settings["precision"], device)
        self._size = _processor_size(dict(self._processor.size), settings["size"])
        self.forward = Forward(
            self._model, compute=self._predict, inputs_of=lambda image: [self.prepare(image).pixels]
        )

        # COCO's label ids have gaps, which these models call N/A. Those ids get the entity -1.
        all_labels = self._model.config.id2label
        labels = {id_: name for id_, name in sorted(all_labels.items()) if name != "N/A"}
        self._entity_by_label = torch.full((max(all_labels) + 1,), -1, device=device)
        self._entity_by_label[list(labels)] = torch.arange(len(labels), device=device)
        self.schema = OutputSchema(_ROW_WIDTH, distinct_names(list(labels.values())))

    def prepare(self, image: Image.Image) -> _DetectorInput:
        inputs = self._processor(images=image, size=self._size, return_tensors="pt")
        return _DetectorInput(inputs["pixel_values"], (image.height, image.width))

    def infer(self, prepared: Sequence[_DetectorInput]) -> list[Floats]:
        def detect(batch: Tensor, positions: list[int]) -> list[Floats]:
            with autocast(self._settings["precision"], self._device):
                logits, boxes = self.forward.compute(batch.to(self._device))
            raw = SimpleNamespace(logits=logits.float(), pred_boxes=boxes.float())

            shapes = [prepared[position].photo_shape for position in positions]
            results = self._processor.post_process_object_detection(
                raw, self._settings["confidence"], shapes
            )
            return [self._most_confident(**result) for result in results]

        return run_by_shape([photo.pixels for photo in prepared], detect)

    def _predict(self, batch: Tensor) -> list[Tensor]:
        raw = self._model(pixel_values=batch)
        return [raw.logits, raw.pred_boxes]

    def _most_confident(self, labels: Tensor, scores: Tensor, boxes: Tensor) -> Floats:
        """Return the rows of at most `max_objects` detections, without those of the class N/A."""
        entities = self._entity_by_label[labels]
        by_confidence = scores.argsort(descending=True, stable=True)
        named = by_confidence[entities[by_confidence] >= 0]
        kept = named[: self._settings["max_objects"]]
        return _to_rows(entities[kept], scores[kept], boxes[kept])


def _processor_size(default: Mapping[str, Any], side: int) -> dict[str, int]:
    """Return an image processor's `size` for `side` pixels, in the same form as its `default`."""
    if not default.get("shortest_edge"):
        return {"height": side, "width": side}
    longest_edge = default.get("longest_edge") or 4 * side
    return {"shortest_edge": side, "longest_edge": max(side, longest_edge)}


def _to_rows(entities: Tensor, confidences: Tensor, corners: Tensor) -> Floats:
    """Return `[objects, 6]` from `corners` of left, top, right and bottom.

    The rows are sorted as `Detections` sorts them. The features of the regions follow this order,
    so they line up with the dataset's detections.
    """
    top_left = corners[:, :2]
    width_and_height = corners[:, 2:] - top_left
    columns = [entities.float(), confidences, top_left, width_and_height]
    rows = torch.column_stack(columns).cpu().numpy()
    by_entity_then_confidence = np.lexsort((-rows[:, 1], rows[:, 0]))
    return rows[by_entity_then_confidence]

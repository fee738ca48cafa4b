"""Recognising the formats that privtune does not read, to say how to get one that it does."""

import re
from pathlib import Path
from typing import NamedTuple

from privtune.core.errors import InputError


class _Format(NamedTuple):
    name: str
    advice: str
    suffixes: tuple[str, ...]
    signs: tuple[str, ...] = ()
    """Patterns that must all occur in the start of a file. Without any, the suffix is enough."""


_EXPORT_AGAIN = "Export the annotations again as COCO JSON, YOLO or Pascal VOC"
_LABEL_STUDIO = "In Label Studio, choose Export and then COCO, YOLO or Pascal VOC XML"
_CVAT = "In CVAT, choose Export dataset and then COCO 1.0, YOLO 1.1 or PASCAL VOC 1.1"
_NUMBER = r"-?\d[\d.e+-]{0,30}"
_FORMATS = (
    _Format("CVAT's own XML", _CVAT, (".xml",), (r"<annotations[\s>]", r"<(image|track|meta)\b")),
    _Format("Datumaro's JSON", _CVAT, (".json",), (r'"categories":\s*\{', r'"(items|labels)"')),
    _Format(
        "Label Studio's own JSON",
        _LABEL_STUDIO,
        (".json",),
        (r"\A\s*\[", r'"(from_name|annotation_id|completed_by|(rectangle|polygon)labels|result)"'),
    ),
    _Format(
        "LabelMe's JSON",
        "Convert the folder to COCO JSON or Pascal VOC with LabelMe's scripts",
        (".json",),
        (r'"shapes":',),
    ),
    _Format("Create ML's JSON", _EXPORT_AGAIN, (".json",), (r"\A\s*\[", r'"coordinates":')),
    _Format(
        "the VGG Image Annotator's JSON",
        "In that tool, choose Annotation and then the export in COCO format",
        (".json",),
        (r'"(_via_settings|_via_img_metadata|region_attributes)"',),
    ),
    _Format("Supervisely's JSON", _EXPORT_AGAIN, (".json",), (r'"classTitle"',)),
    _Format(
        "COCO's panoptic JSON",
        "Give the file of instances, such as instances_val2017.json",
        (".json",),
        (r'"segments_info"',),
    ),
    _Format("KITTI's text", _EXPORT_AGAIN, (".txt",), (rf"\A[^\d\s]\S*( {_NUMBER}){{14}}",)),
    _Format("DOTA's text", _EXPORT_AGAIN, (".txt",), (rf"(?m)^({_NUMBER} ){{8}}[A-Za-z]",)),
    _Format("MOT's text", _EXPORT_AGAIN, (".txt",), (rf"\A({_NUMBER}, ?){{8}}",)),
    _Format("YOLO's list for Keras", _EXPORT_AGAIN, (".txt",), (r"\A\S+ (\d+,){4}\d+",)),
    _Format("JSON Lines", _EXPORT_AGAIN, (".jsonl", ".ndjson")),
    _Format("a TFRecord", _EXPORT_AGAIN, (".tfrecord", ".tfrecords", ".record")),
    _Format(
        "an archive", "Unpack it, and give its content", (".zip", ".tar", ".gz", ".tgz", ".7z")
    ),
)
_CHARACTERS_SEARCHED = 200_000


def refuse_other_format(path: Path, text: str = "") -> None:
    """Raise an error that names the format of a file with this `text`, if it is a known one."""
    start = text[:_CHARACTERS_SEARCHED]
    for name, advice, suffixes, signs in _FORMATS:
        if path.suffix.lower() in suffixes and all(re.search(sign, start) for sign in signs):
            raise InputError(f"{path}: this is {name}, which privtune does not read. {advice}.")

import json
from pathlib import Path

import pytest

from privtune.core import InputError
from privtune.features import import_tables

IMAGES = ["007", "7", "a/x.jpg", "b/x.jpg", "NA.png", "f"]
FOUND = [("007", 0, 0.9), ("007", 0, 0.75), ("b/x.jpg", 1, 0.5), ("NA.png", 0, 1)]
CLASSES = ["person", "no", "unseen"]
FILES = {"007": "007.JPG", "b/x.jpg": "photos/b/x.jpg", "NA.png": "NA.png"}
FILES |= {image: image for image in IMAGES if image not in FILES}


@pytest.fixture(autouse=True)
def clean():
    rows = [f"{image},{['public', 'private'][at % 2]}\n" for at, image in enumerate(IMAGES)]
    Path("labels.csv").write_text("image,label\n" + "".join(rows))
    rows = [f"{image},{CLASSES[kind]},{score}\n" for image, kind, score in FOUND]
    Path("found.csv").write_text("image,entity,confidence\n" + "".join(rows))
    return load("found.csv")


def coco():
    ids = {image: at for at, image in enumerate(FILES, 10)}
    return {
        "images": [{"id": ids[image], "file_name": file} for image, file in FILES.items()],
        "categories": [{"id": at, "name": name} for at, name in enumerate(CLASSES, 1)],
        "annotations": [
            {"image_id": ids[image], "category_id": kind + 1, "bbox": [0, 0, 1, 1], "score": score}
            for image, kind, score in FOUND
        ],
    }


def load(entities, **options):
    """Return what was found, apart from the boxes."""
    data = import_tables("labels.csv", entities=entities, **options)
    found = data.detections
    return data.entities, found.image.tolist(), found.entity.tolist(), found.confidence.tolist()


def test_boxes_of_every_format_become_left_top_width_and_height():
    write_label_files()
    Path("run/classes.txt").write_text("\n".join(CLASSES))
    Path("coco.json").write_text(json.dumps(coco()))
    Path("corners.csv").write_text("image,entity,xmin,ymin,xmax,ymax\n7,cat,10,20,40,25\n")
    expected = {"run": [0.45, 0.45, 0.1, 0.1], "coco.json": [0, 0, 1, 1]}
    for entities, box in (expected | {"corners.csv": [10, 20, 30, 5]}).items():
        found = import_tables("labels.csv", entities=entities).detections
        assert found.box[0].tolist() == pytest.approx(box)


def test_coco_json_whole_and_as_results(clean):
    Path("coco.json").write_text(json.dumps(coco()), "utf-16")
    Path("results.json").write_text(json.dumps(coco()["annotations"]))
    assert load("coco.json") == load("results.json", names="coco.json") == clean
    with pytest.raises(InputError, match=r"results.json: no categories.*`names`"):
        load("results.json")


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"category_id": 9}, "annotation 2: class 9 has no name"),
        ("annotations", {"image_id": 9}, "annotation 2: no image has the id 9"),
        ("annotations", {"score": None}, "annotation 2: has no confidence"),
        ("annotations", {"score": float("nan")}, "annotations 2: score .*finite"),
        ("annotations", {"score": 75}, "outside 0 to 1"),
        ("categories", {"id": 1}, "the id 1 is both 'person' and 'no'"),
        ("images", {"file_name": "x.jpg"}, "could be 'a/x.jpg' or 'b/x.jpg'"),
        ("images", {"file_name": "c/x.jpg"}, "'c/x.jpg' is not in the labels"),
        ("images", {"file_name": "007.png"}, "are both the image '007'"),
    ],
)
def test_bad_coco_json(part, change, message):
    content = coco()
    content[part][1] |= change
    Path("coco.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"coco.json.*{message}"):
        load("coco.json")


def write_label_files():
    Path("run/labels/a").mkdir(parents=True)
    for image in ("7", "a/x", "f"):
        Path(f"run/labels/{image}.txt").touch()
    for image, kind, score in FOUND:
        path = Path("run/labels", image).with_suffix(".txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"{kind} 0.5 0.5 0.1 0.1 {score}\r\n\n")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("run/labels/classes.txt", "person\r\nno\r\nunseen\r\n\r\n"),
        ("run/data.yaml", "nc: 3\nnames: [person, no, unseen]"),
        ("run/dataset.yaml", "names:\n  1: no\n  0: person"),
        ("run/комнаты.yml", "names: [person, no, unseen]"),
        ("run/mine.names", "person\nno\nunseen"),
    ],
)
def test_ultralytics_label_files(file, text, clean):
    write_label_files()
    Path("run/args.yaml").write_text("epochs: 3")
    Path("other.yaml").write_text("names: [cat, dog]")
    with pytest.raises(InputError, match="no class names"):
        load("run")
    Path(file).write_text(text)
    assert load("run") == load("run/labels") == clean


def test_a_line_that_is_no_box():
    write_label_files()
    Path("run/labels/f.txt").write_text("0 0.5 0.5 0.1 0.1 0.9\n0 0.5 0.5\n")
    with pytest.raises(InputError, match=r"f.txt, line 2: not a class, a box or a polygon"):
        load("run", names="coco")

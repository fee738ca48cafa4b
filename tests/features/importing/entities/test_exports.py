"""Exports in the layouts that their tools write."""

import json

import pytest

from privtune.core import InputError

from entity_support import IMAGES, instances, warnings_in, write

SPLIT_OF = dict(enumerate(["train", "train", "train", "valid", "valid", "test"]))
OBJECTS = {0: ["cup", "cup"], 1: [], 2: ["dog"], 3: ["cup"], 4: [], 5: ["cup", "dog"]}
EXPECTED = sorted((image, name) for image, names in OBJECTS.items() for name in names)
CLASSES = ["cup", "dog"]


def yolo(image, shape="0.5 0.{at} 0.2 0.2"):
    lines = (f"{CLASSES.index(n)} {shape.format(at=at)}\n" for at, n in enumerate(OBJECTS[image]))
    return "".join(lines)


def voc(image, name):
    objects = "".join(
        f"<object><name>{kind}</name><part><name>handle</name></part><bndbox><xmin>{at}</xmin>"
        "<ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
        for at, kind in enumerate(OBJECTS[image])
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f"<annotation><filename>{name}</filename>{objects}</annotation>"
    )


def coco(images, name="p{}.jpg".format):
    annotations = [
        {"image_id": image, "category_id": CLASSES.index(kind), "bbox": [at, 1, 5, 5]}
        for image in images
        for at, kind in enumerate(OBJECTS[image])
    ]
    return json.dumps(
        {
            "images": [{"id": image, "file_name": name(image)} for image in images],
            "categories": [{"id": at, "name": kind} for at, kind in enumerate(CLASSES)],
            "annotations": annotations,
        }
    )


def roboflow(image):
    return f"p{image}_jpg.rf.{image:032x}"


def in_split(split):
    return [image for image in OBJECTS if SPLIT_OF[image] == split]


def roboflow_table(split):
    rows = (
        f"{roboflow(image)}.jpg,9,9,{kind},{at},1,9,9\n"
        for image in in_split(split)
        for at, kind in enumerate(OBJECTS[image])
    )
    return "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(rows)


SPLITS = ["train", "valid", "test"]
READMES = {"README.dataset.txt": "# Cups\nCC BY 4.0", "README.roboflow.txt": "\n6 images.\n"}
YAML = {"data.yaml": "train: ../train/images\nnc: 2\nnames: ['cup', 'dog']"}
EXPORTS = {
    "Roboflow YOLO": READMES
    | YAML
    | {f"{SPLIT_OF[n]}/labels/{roboflow(n)}.txt": yolo(n) for n in OBJECTS},
    "Roboflow Darknet": READMES
    | {f"{split}/_darknet.labels": "cup\ndog" for split in SPLITS}
    | {f"{SPLIT_OF[n]}/{roboflow(n)}.txt": yolo(n) for n in OBJECTS},
    "Roboflow COCO": READMES
    | {
        f"{split}/_annotations.coco.json": coco(in_split(split), lambda n: f"{roboflow(n)}.jpg")
        for split in SPLITS
    },
    "Roboflow VOC": READMES
    | {f"{SPLIT_OF[n]}/{roboflow(n)}.xml": voc(n, f"{roboflow(n)}.jpg") for n in OBJECTS},
    "Roboflow CSV": READMES | {f"{s}/_annotations.csv": roboflow_table(s) for s in SPLITS},
    "CVAT YOLO": {
        "obj.names": "cup\ndog\n",
        "obj.data": "classes = 2\n",
        "train.txt": "".join(f"data/obj_train_data/{image}\n" for image in IMAGES),
    }
    | {f"obj_train_data/p{n}.txt": yolo(n) for n in OBJECTS},
    "CVAT COCO": {"annotations/instances_default.json": coco(OBJECTS)},
    "CVAT VOC": {
        "labelmap.txt": "# label:color_rgb:parts:actions\ncup:1,2,3::\n",
        "ImageSets/Main/default.txt": "p0\np1\n",
        "ImageSets/Main/cup_default.txt": "p0  1\np1 -1\n",
    }
    | {f"Annotations/p{n}.xml": voc(n, "renamed since.jpg") for n in OBJECTS},
    "Label Studio YOLO": {"classes.txt": "cup\ndog\n", "notes.json": '{"categories": []}'}
    | {f"labels/0a1b2c3{n}-p{n}.txt": yolo(n) for n in OBJECTS},
    "Label Studio COCO": {"result.json": coco(OBJECTS, "images\\\\9876543{0}-p{0}.jpg".format)},
    "Ultralytics polygons": YAML
    | {"val.txt": "./images/val/p0.jpg\n"}
    | {f"labels/{SPLIT_OF[n]}/p{n}.txt": yolo(n, "0.1 0.1 0.9 0.{at} 0.5 1") for n in OBJECTS},
    "Ultralytics poses": {"data.yaml": "kpt_shape: [1, 3]\nnames: [cup, dog]"}
    | {f"labels/p{n}.txt": yolo(n, "0.5 0.{at} 0.2 0.2 0.5 0.5 0") for n in OBJECTS},
    "a photo for each missing label file": YAML
    | {f"train/images/{image}": "" for image in IMAGES}
    | {f"train/labels/p{n}.txt": yolo(n) for n in OBJECTS if OBJECTS[n]},
}


@pytest.mark.parametrize("files", EXPORTS.values(), ids=EXPORTS)
def test_the_root_of_an_export_is_read_whole_and_without_a_word(files, caplog):
    write({f"export/{name}": text for name, text in files.items()})
    assert instances("export") == EXPECTED
    assert not caplog.messages


def test_a_folder_of_one_split_finds_the_class_names_and_warns_of_the_other_images(caplog):
    write(EXPORTS["Roboflow YOLO"])
    assert instances("train/labels") == [(0, "cup"), (0, "cup"), (2, "dog")]
    (warning,) = warnings_in(caplog)
    assert "does not list 3 of the 6 labelled images, such as 'p3.jpg'" in warning


def test_files_of_several_formats_are_joined(caplog):
    write({"a.json": coco([0, 1]), "b.csv": "image,entity\np2.jpg,dog\np3,cup\n"})
    write({f"c/p{n}.xml": voc(n, "") for n in (4, 5)})
    assert instances(["a.json", "b.csv", "c"]) == EXPECTED
    assert not warnings_in(caplog)
    assert instances(["a.json", "b.csv", "./b.csv"]) == EXPECTED[:-2]
    twice, unlisted = warnings_in(caplog)
    assert twice == "b.csv: is given twice, and counts once."
    assert "does not list 2 of the 6" in unlisted


def test_a_box_that_two_files_have_counts_once(caplog):
    write({"all.json": coco(OBJECTS), "train.json": coco(in_split("train"))})
    assert instances(["all.json", "train.json"]) == EXPECTED
    assert warnings_in(caplog) == [
        "train.json: left out 3 instances whose image, entity, box and confidence were given "
        "before."
    ]


def test_a_file_without_confidences_joins_one_that_has_them(caplog):
    write({"a.csv": "image,entity,score\np0.jpg,cup,0.5", "b.csv": "image,entity\np1.jpg,cup"})
    assert instances(["a.csv", "b.csv"]) == [(0, "cup", 0.5), (1, "cup", 1)]
    assert "b.csv: has no confidences" in caplog.text


def test_the_number_left_over_after_a_polygon_is_its_confidence():
    write({"run/p0.txt": "0 .1 .1 .9 .1 .9 .9 .1 .9 0.75\n" * 2 + "0 .5 .5 .2 .2 0.5\n"})
    assert instances("run", names="coco") == [(0, "person", 0.5), (0, "person", 0.75)]


def test_splits_can_use_the_same_file_names():
    images = [f"{split}/images/{n}.jpg" for split in SPLITS for n in (0, 1)]
    write(YAML | {"valid/labels/1.txt": yolo(2), "test/labels/1.txt": yolo(3)})
    assert instances(".", images) == [(3, "dog"), (5, "cup")]

    write({f"c/{s}/a.json": coco([n], lambda _: "1.jpg") for s, n in (("valid", 2), ("test", 3))})
    assert instances("c", [name.replace("images/", "") for name in images]) == [
        (3, "dog"),
        (5, "cup"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("annotations.xml", "<annotations><meta/><image/></annotations>", "CVAT's own XML.*COCO 1"),
        ("a.json", '[{"annotations": [{"result": []}], "data": {}}]', "Label Studio's own JSON"),
        ("p0.json", '{"version": "5", "shapes": []}', "LabelMe's JSON"),
        ("a.json", '[{"image": "p0", "annotations": [{"coordinates": {}}]}]', "Create ML's JSON"),
        ("default.json", '{"categories": {"label": {}}, "items": []}', "Datumaro's JSON"),
        ("train.tfrecord", "", "a TFRecord"),
        ("export.zip", "", "an archive.*Unpack it"),
        ("p0.xml", "<annotation><object/></annotation>", "p0.xml, object 1: it has no <name>"),
        ("p0.xml", "<annotation>", "p0.xml: not Pascal VOC XML: no element found"),
        ("p0.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "declares XML entities"),
    ],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_a_file_that_is_not_read_is_named_for_what_it_is(name, text, message, as_folder):
    write({f"export/{name}": text})
    with pytest.raises(InputError, match=message):
        instances("export" if as_folder else f"export/{name}")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"p0.txt": "Car" + " 0.00" * 14}, "KITTI's text"),
        ({"p0.txt": "1 1 9 1 9 9 1 9 plane 0"}, "DOTA's text"),
        ({"gt.txt": "1,1,912,484,97,109,0,7,1"}, "MOT's text"),
        ({"p0.txt": "0 .5 .5 .2 .2 .4 .4 2 .6 .6 2"}, "line 1: .*kpt_shape"),
        ({"p0.png": "", "p1.png": ""}, r"no COCO JSON, Pascal VOC XML or YOLO .*\(2 .png\)"),
        (
            {f"p0_jpg.rf.{copy * 32}.txt": yolo(0) for copy in "ab"},
            "are both the image 'p0.jpg'.*without augmentations",
        ),
    ],
)
def test_a_folder_that_is_not_read_says_why(files, message):
    write({f"export/{name}": text for name, text in files.items()})
    with pytest.raises(InputError, match=message):
        instances("export", names="coco")

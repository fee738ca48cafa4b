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
def test_the_root_of_an_export_is_read_whole_and_without_a_warning(files, caplog):
    write({f"export/{name}": text for name, text in files.items()})
    assert instances("export") == EXPECTED
    assert not warnings_in(caplog)


IN_TRAIN = [(0, "cup"), (0, "cup"), (2, "dog")]
PARTS = {
    "COCO": {"a.json": coco(in_split("train"))},
    "VOC": {f"p{n}.xml": voc(n, "") for n in in_split("train")},
    "YOLO": YAML | {f"labels/p{n}.txt": yolo(n) for n in in_split("train")},
    "YOLO with the photos of splits that have no labels": YAML
    | {f"{SPLIT_OF[n]}/images/p{n}.jpg": "" for n in OBJECTS}
    | {f"train/labels/p{n}.txt": yolo(n) for n in (0, 2)},
    "CSV": {"train/_annotations.csv": roboflow_table("train")}
    | {f"train/{roboflow(n)}.jpg": "" for n in in_split("train")},
}


@pytest.mark.parametrize("files", PARTS.values(), ids=PARTS)
def test_an_image_that_an_export_does_not_list_is_empty_only_if_the_user_says_so(files):
    write({f"export/{name}": text for name, text in files.items()})
    with pytest.raises(InputError, match=r"not list 3 of the 6 .* 'p3.jpg'.*unlisted_empty"):
        instances("export")
    assert instances("export", unlisted_empty=True) == IN_TRAIN


def test_a_folder_of_label_files_finds_its_class_names_and_its_photos():
    write({"rooms.yaml": YAML["data.yaml"]} | {f"images/train/{image}": "" for image in IMAGES})
    write({f"labels/train/p{n}.txt": yolo(n) for n in OBJECTS if OBJECTS[n]})
    assert instances("labels/train") == instances("labels") == EXPECTED


def test_two_files_of_class_names_must_agree():
    write({f"export/{name}": text for name, text in EXPORTS["Roboflow YOLO"].items()})
    write({"export/old.yaml": "names: [dog, cup]"})
    with pytest.raises(InputError, match=r"data.yaml and old.yaml name different .*`names`"):
        instances("export")
    assert instances("export", names="export/data.yaml") == EXPECTED


def test_files_of_several_formats_are_joined():
    write({"a.json": coco([0]), "b.csv": "image,entity\np1,\np2.jpg,dog\np3,cup\n"})
    write({f"c/p{n}.xml": voc(n, "") for n in (4, 5)})
    assert instances(["a.json", "b.csv", "./b.csv", "c"]) == EXPECTED
    with pytest.raises(InputError, match="does not list 2 of the 6"):
        instances(["a.json", "b.csv"])


def test_names_for_one_file_leave_the_categories_of_another_alone():
    write({"a.json": coco(range(5)), "run/p5.txt": "0 .5 .5 .1 .1", "names.txt": "bed\nsofa"})
    assert instances(["a.json", "run"], names="names.txt") == [*EXPECTED[:-2], (5, "bed")]


def test_the_formats_in_one_folder_must_agree():
    write({"export/a.json": coco(OBJECTS)} | {f"export/p{n}.xml": voc(n, "") for n in OBJECTS})
    assert instances("export") == EXPECTED
    write({"export/p1.xml": voc(2, "")})
    with pytest.raises(InputError, match=r"COCO JSON and Pascal VOC XML.*'dog' in 'p1.jpg'"):
        instances("export")
    assert instances("export/a.json") == EXPECTED


def test_a_box_that_two_files_have_counts_once():
    write({"all.json": coco(OBJECTS), "train.json": coco(in_split("train"))})
    assert instances(["all.json", "train.json"]) == EXPECTED


def test_an_entity_that_two_files_give_to_an_image_counts_twice_only_if_the_user_says_so():
    write({"a.csv": "image,entity\np0,cup", "b.csv": "image,entity\np0,cup"})
    with pytest.raises(InputError, match=r"b.csv: has 'cup' in 'p0.jpg'.*a.csv.*add_overlaps"):
        instances(["a.csv", "b.csv"])
    assert instances(["a.csv", "b.csv"], add_overlaps=True) == [(0, "cup")] * 2


def test_a_missing_confidence_is_not_made_up():
    write({"a.csv": "image,entity,score\np0.jpg,cup,0.5", "b.csv": "image,entity\np1.jpg,cup"})
    with pytest.raises(InputError, match=r"b.csv, line 2: has no confidence.*confidences='none'"):
        instances(["a.csv", "b.csv"])
    assert instances(["a.csv", "b.csv"], confidences="none") == [(0, "cup"), (1, "cup")]


def from_lines(text, **options):
    write({"run/p0.txt": text})
    return [row[2:] for row in instances("run", names="coco", unlisted_empty=True, **options)]


def test_the_number_left_over_after_a_polygon_is_its_confidence():
    text = "0 .1 .1 .9 .1 .9 .9 .1 .9 0.75\n" * 2 + "0 .5 .5 .2 .2 0.5\n"
    assert from_lines(text) == [(0.5,), (0.75,)]


@pytest.mark.parametrize(
    ("line", "confidences", "expected"),
    [
        ("0 0.96 0.52 0.61 0.3 0.15", "before-box", (0.96,)),
        ("0 0.96 10 20 300 400", "before-box", (0.96,)),
        ("0 0.96 0.52 0.61 0.3 0.15", "after-box", (0.15,)),
        ("0 .5 .5 .2 .2 7", "none", ()),
        ("0 .5 .5 .2 .2 0.9 7", "none", ()),
        ("0 .1 .1 .9 .1 .9 .9 0.75", "after-box", (0.75,)),
    ],
    ids=["first", "first in pixels", "last after all", "track", "both", "triangle or keypoint"],
)
def test_a_last_number_that_may_be_no_confidence_needs_the_option(line, confidences, expected):
    with pytest.raises(InputError, match=f"p0.txt, line 1: .*confidences='{confidences}'"):
        from_lines(line)
    assert from_lines(line, confidences=confidences) == [expected]


def from_results(ids, names="data.yaml", with_file_names=False, **options):
    results = [{"image_id": f"p{n}", "category_id": id_} for n, id_ in enumerate(ids)]
    if with_file_names:
        results = [each | {"file_name": f"{each['image_id']}.jpg"} for each in results]
    write({"results.json": json.dumps(results), "data.yaml": "names: [cup, dog, bed]"})
    found = instances("results.json", names=names, **{"unlisted_empty": True} | options)
    return [entity for _, entity in found]


def test_results_count_their_classes_in_the_one_way_that_fits():
    assert from_results([0, 2]) == from_results([1, 3]) == ["cup", "bed"]
    assert from_results([1, 2], with_file_names=True) == ["cup", "dog"]
    assert from_results([1, 90], names="coco") == ["person", "toothbrush"]
    assert from_results([0, 79], names="coco") == ["person", "toothbrush"]
    with pytest.raises(InputError, match=r"results.json: its classes run from 0 to 3"):
        from_results([0, 3])


def test_results_that_could_count_in_two_ways_need_the_option():
    with pytest.raises(InputError, match=r"'dog' with class_ids='from-0'.*'cup' with .*from-1"):
        from_results([1, 2])
    assert from_results([1, 2], class_ids="from-0") == ["dog", "bed"]
    assert from_results([1, 2], class_ids="from-1") == ["cup", "dog"]

    with pytest.raises(InputError, match="'dog' with class_ids='coco'"):
        from_results([18], names="coco", with_file_names=True)
    assert from_results([18], names="coco", class_ids="coco") == ["dog"]


def test_results_do_not_list_the_images_in_which_nothing_was_found():
    with pytest.raises(InputError, match=r"does not list 4 of the 6.*unlisted_empty"):
        from_results([0, 2], unlisted_empty=False)


def test_the_file_name_of_a_result_keeps_the_zeros_that_its_id_has_lost():
    write({"a.json": '[{"image_id": 7, "file_name": "007.jpg", "category_id": 1}]'})
    images = ["7", "007", *IMAGES[2:]]
    assert instances("a.json", images, names="coco", unlisted_empty=True) == [(1, "person")]


def test_splits_can_use_the_same_file_names():
    images = [f"{split}/images/{n}.jpg" for split in SPLITS for n in (0, 1)]
    write(YAML | {"valid/labels/1.txt": yolo(2), "test/labels/1.txt": yolo(3)})
    assert instances(".", images, unlisted_empty=True) == [(3, "dog"), (5, "cup")]

    write({f"c/{s}/a.json": coco([n], lambda _: "1.jpg") for s, n in (("valid", 2), ("test", 3))})
    images = [name.replace("images/", "") for name in images]
    assert instances("c", images, unlisted_empty=True) == [(3, "dog"), (5, "cup")]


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

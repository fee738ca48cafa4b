import dataclasses
from pathlib import Path

import pytest

from privtune.core import InputError
from privtune.features import save_dataset
from privtune.features.extraction.selection import select_photos
from privtune.features.importing.class_choice import ClassChoice
from privtune.features.importing.tabular.columns import Columns

from support import picture, small_dataset

FILLER = [f"filler-{number}.jpg" for number in range(6)]


def choose(files, labelled=None, positive=None, labels=None):
    for file in [*files, *(FILLER if labelled else [])]:
        Path("photos", file).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", file).touch()
    if labelled:
        labels = "labels.csv"
        rows = (f"{n},{('public', 'private')[at % 2]}\n" for at, n in enumerate(FILLER + labelled))
        Path(labels).write_text("image,label\n" + "".join(rows), encoding="utf-8")
    return select_photos(Path("photos"), labels, ClassChoice(positive), Path("out"), Columns())


def test_labels_name_photos_in_all_the_usual_ways():
    expected = {
        "a/same.jpg": "a/same.jpg",
        "b\\same": "b/same.jpg",
        "deep": "x/y/deep.png",
        "img_1.jpg": "IMG_1.JPG",
        "café au lait": "cafe\u0301 au lait.heic",
        "./v1.2": "v1.2.webp",
        "C:\\me\\photos\\c\\far.jpg": "c/far.jpg",
        "top.jpg": "top.jpg",
        "c/top.jpg": "c/top.jpg",
    }
    selection = choose(expected.values(), list(expected))
    assert {image: selection.photos[image].file for image in expected} == expected
    assert selection.skipped == []


def test_what_is_left_out_is_listed():
    files = ["a/x.jpg", "clip.mov", ".hidden.jpg", "notes.txt", "__MACOSX/x.jpg"]
    assert sorted(choose(files, ["b/x.jpg"]).skipped) == [
        ("a/x.jpg", "a photo with no label"),
        ("b/x.jpg", "a label with no photo"),
        ("clip.mov", "not a supported type of photo"),
    ]


@pytest.mark.parametrize(
    ("files", "labelled", "message"),
    [
        (["a/x.jpg", "b/x.jpg"], ["x.jpg"], "labels.csv: 'x.jpg' could be a/x.jpg or b/x.jpg"),
        (["x.jpg", "x.png"], ["x"], "could be x.jpg or x.png"),
        (["x.jpg"], ["x", "x.jpg"], "are both x.jpg"),
        (["notes.txt"], None, "photos: no photo in it"),
    ],
)
def test_ambiguity_is_refused(files, labelled, message):
    with pytest.raises(InputError, match=message):
        choose(files, labelled)


def test_class_folders_are_labels_and_split_folders_are_splits():
    files = [
        f"{s}/{c}/trip/1.jpg" for s in ("Train", "valid", "test") for c in ("Public", "PRIVATE")
    ]
    selection = choose([*files, "loose.jpg"])
    assert [selection.labelling.labels[file] for file in files] == ["public", "private"] * 3
    assert [selection.labelling.splits[file] for file in files] == [0, 0, 1, 1, 2, 2]
    assert selection.skipped == [("loose.jpg", "not in exactly one class folder")]


def test_other_folders_are_classes_only_with_positive():
    files = [f"{name}/{file}" for name in ("cats", "dogs") for file in FILLER]
    unlabelled, labelled = choose(files), choose(files, positive="Cats")
    assert unlabelled.divide(dict.fromkeys(files)).classes is None
    assert labelled.divide(dict.fromkeys(files)).classes == ("dogs", "cats")


def test_a_dataset_lends_its_labels_and_splits():
    dataset = dataclasses.replace(small_dataset(), classes=("0", "1"))
    save_dataset(dataset, "data")
    selection = choose([f"batch0/{image}.jpg" for image in dataset.images[1:]], labels="data")
    known = selection.divide(dict.fromkeys(selection.photos))
    assert (known.images, known.classes) == (dataset.images[1:], ("0", "1"))
    assert known.splits.tolist() == dataset.splits[1:].tolist()
    assert known.labels.tolist() == dataset.labels[1:].tolist()


def test_a_link_to_a_parent_folder_is_no_loop():
    choose(["a/x.jpg"])
    Path("photos/a/up").symlink_to("..")
    assert list(choose([]).photos) == ["a/x.jpg"]


def test_a_photo_is_known_by_its_content_and_the_other_files_are_counted(caplog):
    caplog.set_level("INFO", "privtune")
    Path("photos").mkdir()
    kinds = {"a.jpg_large": "JPEG", "b": "PNG", "c.ppm": "PPM", "d.txt": "JPEG", "e.psd": "PNG"}
    for name, kind in (kinds | {"f.nef": "TIFF", "g.eps": "EPS"}).items():
        picture(0).save(Path("photos", name), kind)

    selection = choose(["e.jpg", "README.txt", "data.yaml"], ["a", "b", "c", "d.txt", "e"])
    files = {photo.file for photo in selection.photos.values()} - set(FILLER)
    assert files == {"a.jpg_large", "b", "c.ppm", "d.txt", "e.jpg"}
    assert dict(selection.skipped) == {
        "e.psd": "a photo with no label",
        "f.nef": "a camera's raw file; save it as JPEG",
        "g.eps": "not a supported type of photo",
    }
    assert "left out 2 files of tables or notes (1 .txt, 1 .yaml)" in caplog.text

"""The importer on archives built to the published formats. It has not met the real ones."""

import hashlib
import json
import logging
import math
import os
import socket
import zipfile
from pathlib import Path

import pytest

from privtune.core import InputError, PrivtuneError
from privtune.features import dataset_stats, fetch_dataset, open_dataset, save_dataset
from privtune.features.published import ARCHIVE_SUMS, COCO_CLASSES

from support import real_data, serving, small_dataset, snapshot

DETECTIONS = {"bboxes": [[1, 2, 3, 4]] * 3, "categories": [0, 0, 2], "confidence": [0.95, 0.3, 0.6]}


def nodes(**counts):
    names = ["public", "private", *COCO_CLASSES]
    features = [[0, 0.5]] * 2 + [[counts.get(n, 0), 0.8 * (n in counts)] for n in COCO_CLASSES]
    return [
        {"node_id": at, "node_name": name, "node_feature": feature}
        for at, (name, feature) in enumerate(zip(names, features, strict=True))
    ]


def archives():
    """Six images for each data set, with the codes 1, 0, 1, 0, 1, 0, and a lost one."""
    content = {"curated_imageprivacy_datasets.zip": {}}
    for name, collections in (("privacyalert", ["PrivacyAlert"]), ("ipd", ["PicAlert", "VISPR"])):
        rows = ["ID,Image Name,batch,Label 2-class,Final,Fold 0,Original", "9,lost,0,1,-1,-1,-1"]
        for number in range(6):
            image, collection = f"{name}_{number}", collections[number % len(collections)]
            rows.append(f"{number},{image},0,{1 - number % 2},0,{2 - number // 2},{number // 2}")
            suffix = collection if collection == "VISPR" else collection.lower()
            files = {"scenes": (f"scenes/batch0/{image}.csv", SCENES)}
            if number < 2:
                files["objects"] = (f"dets/batch0/{image}.json", json.dumps(DETECTIONS))
            node_features = json.dumps(nodes(person=3) if number == 0 else nodes())
            files["graphdata"] = (f"graph_data/node_feats/batch0/{image}.json", node_features)
            for prefix, (path, text) in files.items():
                content.setdefault(f"{prefix}_{suffix}.zip", {})[f"top/{collection}/{path}"] = text
        labels = f"curated_{name}/annotations/labels_splits.csv"
        content["curated_imageprivacy_datasets.zip"][labels] = "\n".join(rows)
    return content


SCENES = "scene;conf\nbeach;0.731059\nairfield;1.000000\nattic;0.000000\n"


def write(content, folder="archives"):
    Path(folder).mkdir()
    for name, files in content.items():
        with zipfile.ZipFile(Path(folder, name), "w", zipfile.ZIP_DEFLATED) as archive:
            for path, text in files.items():
                archive.writestr(path, text)
    return Path(folder).absolute()


def found(dataset):
    detections = dataset.detections
    pairs = zip(detections.image, detections.entity, strict=True)
    return [(image, dataset.entities[entity]) for image, entity in pairs]


def test_the_two_data_sets_use_opposite_codes_and_their_own_splits(caplog):
    source = write(archives())
    alert, ipd = (fetch_dataset(name, source=source, out=name) for name in ("privacyalert", "ipd"))
    assert alert.classes == ipd.classes == ("public", "private")
    assert (alert.labels.tolist(), ipd.labels.tolist()) == ([1, 0] * 3, [0, 1] * 3)
    assert (alert.splits.tolist(), ipd.splits.tolist()) == ([0, 0, 1, 1, 2, 2], [2, 2, 1, 1, 0, 0])
    assert "train split has 1 public and 1 private images. Table 2 has 2347 and 787" in caplog.text
    assert open_dataset("ipd").fingerprint == ipd.fingerprint


def tagged_archives():
    content = archives()
    folder = "x/curated_privacyalert/annotations/tags"
    train = "0\t1\tprivacyalert_0\tParis 東京 null paris\r\n1\t0\tprivacyalert_1\t\r\n"
    test = '0\t1\tprivacyalert_4\t"12"" 007"\n1\t0\tlost\tgone\n'
    content["curated_imageprivacy_datasets.zip"] |= {
        f"{folder}/user_tags/dt_plus_ut_train1_2.tsv": train,
        f"{folder}/user_tags/dt_plus_ut_test1_2.tsv": test,
        f"{folder}/user_tags/dt_plus_ut_overall1_2.tsv": f"{train}{test}cut off\n",
        f"{folder}/deep_tags/dt_plus_ut_train1_2.tsv": "0\t1\tprivacyalert_0\tdeep\n",
        f"{folder}/user_deep_tags/dt_plus_ut_train1_2.tsv": "0\t1\tprivacyalert_0\tboth\n",
    }
    return content


def test_privacyalert_gets_its_user_tags_and_nothing_else_from_those_files(caplog):
    source = write(tagged_archives())
    fetch_dataset("privacyalert", source=source, out="out")
    dataset = open_dataset("out")
    pairs = zip(dataset.tagging.image, dataset.tagging.tag, strict=True)
    assert [(image, dataset.tags[tag]) for image, tag in pairs] == [
        *[(0, tag) for tag in ("null", "paris", "東京")],
        *[(4, tag) for tag in ("007", '12"')],
    ]
    assert len(dataset.tags) == 5
    assert "left out 1 line not in the published format, such as line 5" in caplog.text
    assert fetch_dataset("privacyalert", source=source, out="out").tags == dataset.tags
    assert fetch_dataset("ipd", source=source, out="ipd").tagging is None


def test_privacyalert_of_the_first_release_keeps_its_fingerprint(caplog):
    caplog.set_level(logging.INFO, "privtune")
    first_release = "cb3bb471be6ac744"
    source = write(tagged_archives())
    cached = Path(os.environ["PRIVTUNE_CACHE"], "datasets", "privacyalert")
    untagged = fetch_dataset("privacyalert", source=source, out=cached, tags=False)
    assert untagged.fingerprint == first_release

    assert open_dataset("privacyalert").fingerprint == first_release
    assert "the copy in the cache has no user tags" in caplog.text
    assert fetch_dataset("privacyalert", source=source, out=cached).fingerprint == first_release
    assert "To get the tags, choose a new --out" in caplog.text
    assert fetch_dataset("privacyalert", source=source, out="new").tags


def test_archives_without_tags_get_a_warning(caplog):
    assert fetch_dataset("privacyalert", source=write(archives()), out="out").tagging is None
    assert "so the dataset has no tags" in caplog.text


def test_scenes_are_turned_back_into_logits():
    dataset = fetch_dataset("privacyalert", source=write(archives()), out="out")
    assert dataset.scenes == ["airfield", "attic", "beach"]
    edge = math.log(2e6)
    assert dataset.vectors["scenes"].array()[0] == pytest.approx([edge, -edge, 1], abs=1e-4)


def test_counts_come_from_node_features_or_else_from_detections():
    content = archives()
    source = write(content)
    by_nodes = fetch_dataset("privacyalert", source=source, out="a")
    assert (found(by_nodes), by_nodes.provenance["counts"]) == (
        [(0, "person")] * 3,
        "node features",
    )

    low = fetch_dataset("privacyalert", source=source, out="b", min_confidence=0.25)
    assert found(low)[:3] == [(0, "person"), (0, "person"), (0, "car")]
    assert (low.provenance["counts"], low.provenance["min_confidence"]) == ("detections", 0.25)

    del content["graphdata_privacyalert.zip"]
    default = fetch_dataset("privacyalert", source=write(content, "fewer"), out="c")
    assert found(default) == [(0, "person"), (0, "car"), (1, "person"), (1, "car")]
    assert default.detections.box[0].tolist() == [1, 2, 3, 4]
    assert len(default.images) == 6


def test_unpacked_folders_give_the_same_dataset():
    source = write(archives())
    for archive in source.iterdir():
        with zipfile.ZipFile(archive) as file:
            file.extractall("unpacked")
    one, other = (fetch_dataset("ipd", source=s, out="out") for s in (source, "unpacked"))
    assert one.fingerprint == other.fingerprint


def test_the_real_detection_files():
    content = archives()
    sample = sorted(real_data("zenodo-sample").rglob("*.json"))
    for number, file in enumerate(sample):
        name = f"top/PrivacyAlert/dets/batch0/privacyalert_{number}.json"
        content["objects_privacyalert.zip"][name] = file.read_text()
    dataset = fetch_dataset("privacyalert", source=write(content), out="out", min_confidence=0.6)
    scores = [score for file in sample for score in json.loads(file.read_text())["confidence"]]
    kept = sorted(score for score in scores if score >= 0.6)
    assert sorted(dataset.detections.confidence) == pytest.approx(kept)


def test_an_image_with_no_scene_file_is_left_out_with_a_warning(caplog):
    content = archives()
    labels = "curated_privacyalert/annotations/labels_splits.csv"
    content["curated_imageprivacy_datasets.zip"][labels] += "\n7,unseen,0,1,0,0,0"
    dataset = fetch_dataset("privacyalert", source=write(content), out="out")
    assert (len(dataset.images), dataset.provenance["left_out"]) == (6, ["unseen"])
    assert "Left out 1 images with no scene file" in caplog.text


NODE_FILE = "top/PicAlert/graph_data/node_feats/batch0/ipd_0.json"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objects_VISPR.zip": {}}, r"lacks the content of objects_VISPR\.zip"),
        ({"curated_imageprivacy_datasets.zip": {}}, r"no curated_ipd/annotations/labels_splits"),
        ({"z.zip": {NODE_FILE: "[]"}}, r"ipd_0\.json: not in the published format"),
        ({"z.zip": {NODE_FILE: " " * 70_000_000}}, "larger than the limit"),
    ],
)
def test_wrong_archives_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        fetch_dataset("ipd", source=write(archives() | change), out="out")
    assert not Path("out").exists()


def test_no_archive_writes_anywhere(tmp_path):
    source = write(archives() | {"z.zip": {"../escaped": "x", f"{tmp_path}/absolute": "x"}})
    before = snapshot(tmp_path)
    fetch_dataset("ipd", source=source, out="out")
    assert {file.parent.name for file in snapshot(tmp_path).keys() - before} == {"out"}


def test_a_name_downloads_once_through_failures(monkeypatch):
    with serving(write(archives()), faults=["503", "cut", "page"]) as (address, requests):
        monkeypatch.setenv("PRIVTUNE_ARCHIVE_URL", address)
        assert dataset_stats("privacyalert")["images"] == 6
        assert len(requests) == 3 + 4
        assert open_dataset("PrivacyAlert").name == fetch_dataset("privacyalert", out="out").name
        assert len(requests) == 3 + 4


@pytest.mark.parametrize("is_downloaded", [False, True])
def test_an_archive_with_another_sum_gets_a_warning(is_downloaded, monkeypatch, caplog):
    source = write(archives())
    content = (source / "objects_privacyalert.zip").read_bytes()
    right = (len(content), hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(ARCHIVE_SUMS, "objects_privacyalert.zip", right)
    same_size = ((source / "scenes_privacyalert.zip").stat().st_size, "0" * 64)
    monkeypatch.setitem(ARCHIVE_SUMS, "scenes_privacyalert.zip", same_size)

    with serving(source) as (address, _):
        monkeypatch.setenv("PRIVTUNE_ARCHIVE_URL", address)
        dataset = fetch_dataset("privacyalert", source=None if is_downloaded else source, out="out")
    assert len(dataset.images) == 6
    doubted = {Path(line.split(" has ")[0]).name for line in caplog.messages if "SHA-256" in line}
    assert doubted == {"curated_imageprivacy_datasets.zip", "scenes_privacyalert.zip"}


def test_without_a_network_the_addresses_are_given(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PRIVTUNE_ARCHIVE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(PrivtuneError, match=r"(?s)no connection.*/scenes_VISPR\.zip.*--from"):
            open_dataset("ipd")
    assert not list(Path(os.environ["PRIVTUNE_CACHE"]).rglob("*.zip"))


def test_a_folder_with_other_data_never_passes_for_a_published_one():
    save_dataset(small_dataset(), "ipd")
    with pytest.raises(InputError, match=r"Write \./ipd"):
        open_dataset("ipd")

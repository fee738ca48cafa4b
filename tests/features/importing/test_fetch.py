"""The importer on archives built to the published formats. It has not met the real ones."""

import json
import math
import os
import shutil
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from privtune.core import InputError, PrivtuneError
from privtune.features import dataset_stats, fetch_dataset, open_dataset, save_dataset
from privtune.features.importing import zenodo
from privtune.features.published import COCO_CLASSES

from published_support import write_archives as write
from support import real_data, serving, small_dataset, snapshot

NO_SLEEP = {"sleep": lambda _: None}
CACHED = Path(".cache/archives")
DETECTIONS = {"bboxes": [[1, 2, 3, 4]] * 3, "categories": [0, 0, 2], "confidence": [0.95, 0.3, 0.6]}


@pytest.fixture(autouse=True)
def _no_zenodo(monkeypatch):
    """Zenodo is a closed port on loopback, and no download waits before its next attempt."""
    monkeypatch.setattr(
        "privtune.features.downloads.time", SimpleNamespace(**vars(time) | NO_SLEEP)
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(zenodo, "RECORD_URL", f"{address}/api/records/15348506")
        monkeypatch.setattr(zenodo, "_ARCHIVE_URL", address)
        yield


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


def archives_with_folds(*others):
    """IPD's images 0 and 1 are for testing, 2 and 3 validate in fold 0, and `others` in fold 1."""
    content = archives()
    tables = content["curated_imageprivacy_datasets.zip"]
    name = "curated_ipd/annotations/labels_splits.csv"
    cells = ["Fold 1", -1, 2, 2, *(int(number in others) for number in range(2, 6))]
    rows = zip(tables[name].splitlines(), cells, strict=True)
    tables[name] = "\n".join(f"{row},{cell}" for row, cell in rows)
    return content


def test_ipd_keeps_its_folds_and_its_fingerprint(caplog):
    cached = Path(os.environ["PRIVTUNE_CACHE"], "datasets", "ipd")
    earlier = fetch_dataset("ipd", source=write(archives(), "earlier"), out=cached)
    before = snapshot(cached)
    assert open_dataset("ipd").given_folds is None
    assert "lacks the published folds" in caplog.text

    source = write(archives_with_folds(4, 5))
    shutil.copytree(source, CACHED, dirs_exist_ok=True)
    of_the_cache = open_dataset("ipd")
    assert snapshot(cached) == before
    fetch_dataset("ipd", source=source, out="new")
    fetch_dataset("ipd", source=source, out=cached)
    for dataset in (of_the_cache, open_dataset("new"), open_dataset(cached)):
        assert dataset.fingerprint == earlier.fingerprint
        assert dataset.fold_of(2).tolist() == [-1, -1, 0, 0, 1, 1]
        with pytest.raises(InputError, match=r"came with 2 folds, not 3\. Use \S*folds.2\.$"):
            dataset.fold_of(3)


def test_folds_that_overlap_are_left_out(caplog):
    assert (
        fetch_dataset("ipd", source=write(archives_with_folds(3, 4)), out="a").given_folds is None
    )
    assert "its folds do not divide" in caplog.text


def tagged_archives():
    content = archives()
    folder = "x/curated_privacyalert/annotations/tags"
    train = "0\t1\tprivacyalert_0\tParis 東京\tnull paris\r\n1\t0\tprivacyalert_1\t\r\n"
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
    pairs = zip(dataset.words["tags"].image, dataset.words["tags"].tag, strict=True)
    assert [(image, dataset.tags[tag]) for image, tag in pairs] == [
        *[(0, tag) for tag in ("null", "paris", "東京")],
        *[(4, tag) for tag in ("007", '12"')],
    ]
    assert len(dataset.tags) == 5
    assert "left out 1 line not in the published format, such as line 5" in caplog.text
    assert fetch_dataset("privacyalert", source=source, out="out").tags == dataset.tags
    assert fetch_dataset("ipd", source=source, out="ipd").words == {}


def test_a_copy_without_tags_opens_and_is_never_replaced():
    first_release = "cb3bb471be6ac744"
    cached = Path(os.environ["PRIVTUNE_CACHE"], "datasets", "privacyalert")
    fetch_dataset("privacyalert", source=write(archives(), "untagged"), out=cached)
    with pytest.raises(InputError, match="Choose another `out`"):
        fetch_dataset("privacyalert", source=write(tagged_archives()), out=cached)
    assert open_dataset("privacyalert").fingerprint == first_release


def test_archives_without_tags_get_a_warning(caplog):
    assert fetch_dataset("privacyalert", source=write(archives()), out="out").words == {}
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


def test_a_node_file_may_list_only_some_nodes():
    content = archives()
    whole = fetch_dataset("privacyalert", source=write(content), out="whole")
    files = content["graphdata_privacyalert.zip"]
    for path, text in files.items():
        files[path] = json.dumps([node for node in json.loads(text) if node["node_feature"][0]])
    short = fetch_dataset("privacyalert", source=write(content, "short"), out="out")
    assert (found(short), short.fingerprint) == ([(0, "person")] * 3, whole.fingerprint)


def test_a_node_is_known_by_its_id_and_a_class_node_is_no_object():
    content = archives()
    listed = [(64, "tvmonitor", [2.0, 0.7]), (1, "person", [1, 0.5]), (64, "tvmonitor", [2, 0.7])]
    keys = ("node_id", "node_name", "node_feature")
    path = "top/PrivacyAlert/graph_data/node_feats/batch0/privacyalert_0.json"
    text = json.dumps([dict(zip(keys, node, strict=True)) for node in listed])
    content["graphdata_privacyalert.zip"][path] = text
    assert found(fetch_dataset("privacyalert", source=write(content), out="out")) == [(0, "tv")] * 2


def test_an_image_listed_twice_stays_in_its_earliest_split_unless_its_labels_differ(caplog):
    content = archives()
    rows = ["7,privacyalert_0,0,1,0,0,2", "8,odd,0,1,0,0,0", "9,odd,0,0,0,0,0", "10,,0,,,,-1"]
    labels = "curated_privacyalert/annotations/labels_splits.csv"
    content["curated_imageprivacy_datasets.zip"][labels] += "\n" + "\n".join(rows)
    del content["scenes_privacyalert.zip"]
    dataset = fetch_dataset("privacyalert", source=write(content), out="out")
    assert dataset.splits.tolist() == [0, 0, 1, 1, 2, 2]
    assert "lists 2 images with several splits or labels" in caplog.text


def claim(folder):
    dataset = open_dataset(Path(folder))
    return dataset.name, dataset.provenance.get("published")


def unpack(source, folder):
    for archive in source.glob("*.zip"):
        shutil.unpack_archive(archive, folder)


def test_unpacked_folders_give_the_same_dataset_without_the_claim():
    source = write(archives())
    unpack(source, "unpacked")
    unpacked = fetch_dataset("ipd", source="unpacked", out="a")
    assert claim("a") == ("ipd-unverified", None)

    # Beside the archives, unpacked copies play no part.
    unpack(source, source)
    Path(source, NODE_FILE).write_text("damaged")
    assert fetch_dataset("ipd", source=source, out="b").fingerprint == unpacked.fingerprint
    assert claim("b") == ("ipd", "ipd")

    (source / "scenes_VISPR.zip").unlink()
    fetch_dataset("ipd", source=source, out="c")
    assert claim("c") == ("ipd-unverified", None)


@pytest.mark.parametrize("spelling", [("key", "md5:"), ("filename", "")])
def test_archives_count_as_published_once_the_record_is_beside_them(spelling, caplog):
    source = write(archives())
    record = (source / zenodo.RECORD_FILE).rename("record").read_text()
    fetch_dataset("ipd", source=source, out="out")
    assert claim("out") == ("ipd-unverified", None)
    assert f"{zenodo.RECORD_URL} saved as {zenodo.RECORD_FILE}" in caplog.text

    (source / zenodo.RECORD_FILE).write_text("<html>")
    with pytest.raises(InputError, match=r"15348506\.json: not Zenodo's record"):
        fetch_dataset("ipd", source=source, out="out")

    record = record.replace("key", spelling[0]).replace("md5:", spelling[1])
    (source / zenodo.RECORD_FILE).write_text(record)
    fetch_dataset("ipd", source=source, out="out")
    assert claim("out") == ("ipd", "ipd")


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
    assert "Left out 1 image with no scene file" in caplog.text


NODE_FILE = "top/PicAlert/graph_data/node_feats/batch0/ipd_0.json"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objects_VISPR.zip": {}}, r"lacks the content of objects_VISPR\.zip"),
        ({"curated_imageprivacy_datasets.zip": {}}, r"no curated_ipd/annotations/labels_splits"),
        (
            {"graphdata_picalert.zip": {NODE_FILE: "{}"}},
            r"ipd_0\.json: not in the published format",
        ),
        ({"graphdata_picalert.zip": {NODE_FILE: " " * 70_000_000}}, "larger than the limit"),
    ],
)
def test_wrong_archives_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        fetch_dataset("ipd", source=write(archives() | change), out="out")
    assert not Path("out").exists()


def test_a_split_that_lacks_a_class_is_refused():
    content = archives()
    tables = content["curated_imageprivacy_datasets.zip"]
    labels = "curated_ipd/annotations/labels_splits.csv"
    tables[labels] = tables[labels].replace("ipd_0,0,1,", "ipd_0,0,0,")
    with pytest.raises(InputError, match=r"the \w+ split has no '\w+' image"):
        fetch_dataset("ipd", source=write(content), out="out")
    assert not Path("out").exists()


def test_no_archive_writes_anywhere(tmp_path):
    source = write(archives() | {"z.zip": {"../escaped": "x", f"{tmp_path}/absolute": "x"}})
    before = snapshot(tmp_path)
    fetch_dataset("ipd", source=source, out="out")
    assert {file.parent.name for file in snapshot(tmp_path).keys() - before} == {"out"}


def test_a_name_downloads_once_through_failures(monkeypatch):
    faults = [{"Retry-After": "9"}, None, "503", "cut", "page"]
    with serving(write(archives()), faults) as (address, requests):
        monkeypatch.setattr(zenodo, "RECORD_URL", f"{address}/{zenodo.RECORD_FILE}")
        monkeypatch.setattr(zenodo, "_ARCHIVE_URL", address)
        assert dataset_stats("privacyalert")["images"] == 6
        assert len(requests) == 4 + 5
        assert open_dataset("PrivacyAlert").provenance["published"] == "privacyalert"
        assert fetch_dataset("privacyalert", out="out").name == "privacyalert"
        assert len(requests) == 4 + 5


@pytest.fixture
def altered(monkeypatch):
    """A folder without a record, in which one archive is not the one in Zenodo's."""
    content = archives()
    published = write(content, "published")
    content["objects_privacyalert.zip"]["top/extra"] = ""
    folder = write(content)
    for file in folder.iterdir():
        if file.name != "objects_privacyalert.zip":
            shutil.copy(published / file.name, file)
    (folder / zenodo.RECORD_FILE).unlink()
    with serving(published) as (address, _):
        monkeypatch.setattr(zenodo, "RECORD_URL", f"{address}/{zenodo.RECORD_FILE}")
        monkeypatch.setattr(zenodo, "_ARCHIVE_URL", address)
        yield folder


@pytest.mark.parametrize("is_in_cache", [False, True])
def test_an_archive_with_another_sum_is_refused(altered, is_in_cache):
    folder = shutil.copytree(altered, CACHED) if is_in_cache else altered
    source = None if is_in_cache else folder
    with pytest.raises(InputError, match=r"objects_privacyalert\.zip: not the published.*MD5"):
        fetch_dataset("privacyalert", source=source, out="out")
    assert not Path("out").exists()

    shutil.copy("published/objects_privacyalert.zip", folder)
    fetch_dataset("privacyalert", source=source, out="out")
    assert claim("out") == ("privacyalert", "privacyalert")


def test_a_mirrors_archive_with_another_sum_is_not_kept(altered, monkeypatch):
    with serving(altered) as (address, _):
        monkeypatch.setenv("PRIVTUNE_ARCHIVE_URL", address)
        with pytest.raises(PrivtuneError, match=r"objects_privacyalert\.zip with the MD5 checksum"):
            open_dataset("privacyalert")
    assert [file.name for file in CACHED.glob("*.zip")] == ["curated_imageprivacy_datasets.zip"]


def test_without_a_network_the_files_are_named_and_can_be_brought_by_hand():
    with pytest.raises(
        PrivtuneError, match=r"(?s)no connection.*/scenes_VISPR\.zip.*15348506\.json"
    ):
        open_dataset("ipd")
    shutil.copytree(write(archives()), CACHED, dirs_exist_ok=True)
    record = (CACHED / zenodo.RECORD_FILE).rename("record")
    with pytest.raises(PrivtuneError, match="record of the checksums cannot be downloaded"):
        open_dataset("ipd")
    record.rename(CACHED / zenodo.RECORD_FILE)
    assert open_dataset("ipd").provenance["published"] == "ipd"


def test_a_folder_with_other_data_never_passes_for_a_published_one():
    save_dataset(small_dataset(), "ipd")
    with pytest.raises(InputError, match=r"Write \./ipd"):
        open_dataset("ipd")

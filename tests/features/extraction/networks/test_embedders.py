"""Tiny seeded models against the library's own forward pass, without Ray."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from privtune.core import InputError
from privtune.features import extract
from privtune.features.extraction.concepts.phrases import TrainedPhrases
from privtune.features.extraction.concepts.scores import Concepts
from privtune.features.extraction.conversion.store import move_to_onnx_runtime
from privtune.features.extraction.networks.detectors import HuggingFaceDetector
from privtune.features.extraction.networks.embedders import HuggingFaceImageModel
from privtune.features.extraction.stages import Stage, concept_stage
from privtune.features.extraction.weights import Weights, image_model_weights

import embedding_support as tiny
from support import write_photos

PHRASES = ["a passport", "a screen", "a medical record"]


@pytest.fixture
def photos():
    return sorted(write_photos("photos", ["a.png", "b.png", "c.png"]).iterdir())


def ours(folder, photos, gives_logits=False, precision="float32"):
    with torch.no_grad():
        network = HuggingFaceImageModel(folder, gives_logits, precision, torch.device("cpu"))
        rows = network.infer([network.prepare(Image.open(photo)) for photo in photos])
    assert rows[0].shape == (1, network.schema.width)
    return np.concatenate(rows), network.schema.names


def weights_of(folder):
    return image_model_weights(f"hf:{folder}", "--image-model")


@pytest.mark.parametrize("make", [tiny.siglip, tiny.clip])
def test_a_score_is_the_librarys_cosine_whatever_else_is_in_the_list(make, photos):
    folder = make(Path("model"))
    theirs = tiny.library_output(folder, transformers.AutoModel, photos, PHRASES)
    embeddings, _ = ours(folder, photos)
    scores = Concepts.embed(PHRASES, weights_of(folder)).scores(embeddings)
    np.testing.assert_allclose(scores, theirs.image_embeds @ theirs.text_embeds.T, atol=1e-5)
    assert len(np.unique(scores)) == 9

    alone = Concepts.embed(PHRASES[1:2], weights_of(folder)).scores(embeddings[2:])
    assert alone[0, 0] == scores[2, 1]


@pytest.mark.system
@pytest.mark.parametrize("make", [tiny.siglip, tiny.clip, tiny.dinov2, tiny.vit])
@torch.no_grad()
def test_onnx_runtime_gives_the_same_embedding(make, photos):
    folder = make(Path("model"))
    network = HuggingFaceImageModel(folder, False, "float32", torch.device("cpu"))
    prepared = [network.prepare(Image.open(photo)) for photo in photos]
    in_torch = network.infer(prepared)
    assert move_to_onnx_runtime(network.forward, Stage("image", weights_of(folder), {})) is None
    np.testing.assert_allclose(network.infer(prepared), in_torch, atol=1e-5)


def test_dinov2_gives_its_pooled_output(photos):
    folder = tiny.dinov2(Path("model"))
    theirs = tiny.library_output(folder, transformers.AutoModel, photos).pooler_output
    np.testing.assert_allclose(ours(folder, photos)[0], theirs, atol=1e-5)
    np.testing.assert_allclose(ours(folder, photos, precision="bfloat16")[0], theirs, atol=0.1)


@pytest.mark.parametrize("has_classifier", [True, False])
def test_vit_gives_its_class_token_and_never_a_random_pooler(photos, has_classifier):
    folder = tiny.vit(Path("model"), has_classifier)
    theirs = tiny.library_output(folder, transformers.AutoModel, photos).last_hidden_state
    np.testing.assert_allclose(ours(folder, photos)[0], theirs[:, 0], atol=1e-5)


def test_a_classifier_gives_named_logits(photos):
    folder = tiny.vit(Path("model"))
    theirs = tiny.library_output(folder, transformers.AutoModelForImageClassification, photos)
    logits, names = ours(folder, photos, gives_logits=True)
    np.testing.assert_allclose(logits, theirs.logits, atol=1e-5)
    assert names == ["tench", "crane", "crane (2)"]


def test_missing_weights_are_never_made_up(photos):
    folder = tiny.dinov2(Path("model"))
    transformers.Dinov2Config(**tiny.VISION | {"num_hidden_layers": 2}).save_pretrained(folder)
    with pytest.raises(ValueError, match=r"no weights for encoder\.layer\.1"):
        ours(folder, photos)


def test_a_phrase_is_never_cut_or_misread(photos):
    weights = weights_of(tiny.siglip(Path("model")))
    with pytest.raises(InputError, match=r"'x+'… has 72 tokens, and hf:.* reads 64"):
        Concepts.embed(["a screen", "x" * 70], weights)

    options = {"detector": "none", "scene_model": "none", "concept_model": "hf:model"}
    with pytest.raises(InputError, match=r"'护照' has characters.*concept_model"):
        extract("photos", out="out", concepts=["a screen", "护照"], **options)

    # A stored model may have such a phrase. With no usable photo, its extraction starts no Ray.
    assert len(Concepts.embed(["护照"], weights).directions) == 1
    for photo in photos:
        photo.write_bytes(b"")
    with pytest.raises(InputError, match="no photo could be used"):
        extract("photos", out="out", concepts=TrainedPhrases(["护照"]), **options)


def test_a_detector_that_was_saved_in_half_precision_runs_in_float32(photos):
    config = transformers.YolosConfig(
        **tiny.LAYERS, image_size=[32, 32], patch_size=8, num_detection_tokens=4
    )
    model = transformers.YolosForObjectDetection(config).to(torch.bfloat16)
    settings = {"precision": "float32", "size": 32, "confidence": 0.0, "max_objects": 3}
    found = []
    for folder in (Path("half"), Path("full")):
        model.save_pretrained(folder)
        transformers.YolosImageProcessor().save_pretrained(folder)
        detector = HuggingFaceDetector(folder, settings, torch.device("cpu"))
        with torch.no_grad():
            found += detector.infer([detector.prepare(Image.open(photos[0]))])
        model.float()
    assert found[0].shape == (3, 6)
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("is_on_hub", [False, True])
def test_the_image_processor_may_be_in_processor_config_alone(is_on_hub, photos, monkeypatch):
    folder = tiny.clip(Path("hub/models--org--clip/snapshots/0"))
    Path("hub/models--org--clip/refs").mkdir()
    Path("hub/models--org--clip/refs/main").write_text("0")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    name = "org/clip" if is_on_hub else folder
    expected, digest = ours(folder, photos)[0], weights_of(name).digest

    parts = (transformers.AutoImageProcessor, transformers.AutoTokenizer)
    processor = transformers.CLIPProcessor(*(part.from_pretrained(folder) for part in parts))
    processor.save_pretrained(folder)
    assert weights_of(name).digest == digest

    (folder / "preprocessor_config.json").unlink()
    with weights_of(name).in_one_folder() as taken:
        np.testing.assert_array_equal(ours(taken, photos)[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extras": ["imagenet"]}, "'imagenet'.: hf:.*model has no classifier"),
        ({"concepts": PHRASES}, "image_model='hf:model': has no text side.*concept_model"),
        ({"extras": ["image"], "concept_model": "timm:resnet18"}, "has no text side"),
        ({"extras": ["image"], "image_model": "model"}, "needs its prefix, as in hf:model"),
        ({"scene_model": "hf:model"}, "`image_model` would not be used.*extras"),
        ({"concepts": PHRASES, "concept_model": "hf:model"}, "`image_model` would not be used"),
        ({"extras": ["image"], "region_model": "timm:x"}, "extras=.'regions'"),
    ],
)
def test_a_model_that_cannot_do_the_job_is_refused_before_any_work(photos, options, message):
    tiny.dinov2(Path("model"))
    usual = {"detector": "none", "scene_model": "none", "image_model": "hf:model"}
    with pytest.raises(InputError, match=message):
        extract("photos", out="out", **usual | options)
    assert not Path("out").exists()


def test_a_folder_without_a_vocabulary_or_safetensors_is_refused():
    folder = tiny.clip(Path("model"))
    (folder / "vocab.json").unlink()
    with pytest.raises(InputError, match="has no tokenizer"):
        concept_stage("hf:model", "--concept-model", "float32")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"the folder has no model\.safetensors"):
        weights_of(folder)


def test_int8_says_that_it_does_not_apply(caplog):
    stage = concept_stage(f"hf:{tiny.clip(Path('model'))}", "--concept-model", "int8")
    assert stage.provenance()["precision"] == "float32"
    assert "--precision int8 does not apply" in caplog.text


def test_the_key_of_a_stage_is_the_one_in_users_caches():
    Path("weights").write_bytes(b"weights")
    weights = Weights("mine", "timm", {"model.safetensors": Path("weights")})
    assert Stage("image", weights, {"size": 448, "precision": "float32"}).key == "285c23f96224790b"

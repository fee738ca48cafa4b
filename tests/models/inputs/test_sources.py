"""The key `input`, and how each source is encoded."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from privtune.core.errors import InputError
from privtune.dataset.assignments import TRAIN, draw_folds
from privtune.dataset.sources import SOURCES
from privtune.dataset.sources.base import SOURCE_VARIANCE
from privtune.models.catalog import family_of
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.inputs.input_key import InputWords
from privtune.models.inputs.tags import TagFeatures
from privtune.models.training.trainer import train
from privtune.search.spec.keys import keys_of

from sources_support import examples_with_every_source, words_of
from support import small_dataset

EXAMPLES = examples_with_every_source()
PLAIN = Examples.of(small_dataset(), ["scenes"])
# Images 0 to 3 train, 4 validates and 5 tests.
TAGS = [
    {"sea", "me"},
    {"sea", "dog", "once"},
    {"me", "sea", "dog"},
    set(),
    {"late"},
    {"late", "me"},
]
TAGGED = dataclasses.replace(Examples.of(small_dataset(4, 1)), words=words_of(TAGS))


def dense_rows(encoder, examples):
    rows, row_of = encoder.encode(examples)
    return rows[row_of].reshape(len(row_of), -1)


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        (" Tags + ENTITIES ", "entities+tags"),
        ("scenes+entities", "entities+scenes"),
        ("concepts+scenes+entities", "entities+scenes+concepts"),
        ("imagenet+image+image", "image+imagenet"),
        ("ALL", "all"),
    ],
)
def test_a_value_has_one_spelling(written, spelled):
    assert keys_of(MLP)["input"].check(written, "spec.yaml") == spelled


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("entities+tag", "'tag' is no source. Did you mean 'tags'?"),
        ("entities, tags", "'entities, tags' is no source"),
        ("tags+", "the name of a source is missing"),
        ("all+tags", "all cannot be joined"),
        ("scene_tags", "'scene_tags' is no source"),
        (3, "'3' is no source"),
    ],
)
def test_a_bad_value_gets_the_key_the_cause_and_what_to_write(written, cause):
    with pytest.raises(InputError) as raised:
        keys_of(MLP)["input"].check(written, "spec.yaml")
    message = str(raised.value)
    assert message.startswith(f"spec.yaml: input cannot be {written!r}: {cause}")
    assert "several joined by + as in entities+tags" in message


def test_a_family_can_allow_further_words_which_stand_alone():
    words = InputWords(("concat",))
    assert (words.spell(" Concat"), words.spell("tags+scenes")) == ("concat", "scenes+tags")
    with pytest.raises(ValueError, match="concat cannot be joined"):
        words.spell("concat+tags")


@pytest.mark.parametrize(
    ("source", "flag"),
    [
        ("tags", "--tags"),
        ("image", "--with image"),
        ("imagenet", "--with imagenet"),
        ("concepts", "--concepts"),
    ],
)
def test_a_missing_source_names_the_flag_that_supplies_it(source, flag):
    reason = MLP(input=f"entities+{source}").features().lacking(PLAIN)
    assert reason.startswith("the dataset has no ")
    assert flag in reason


def test_tags_that_no_two_training_images_share_are_a_reason_to_skip():
    examples = dataclasses.replace(TAGGED, words=words_of([{"a"}, {"b"}, {"c"}, {"d"}, {"a"}]))
    assert "no tag that is on 2 training images" in TagFeatures(SOURCES["tags"]).lacking(examples)


def test_tags_are_tf_idf_from_the_training_split_without_the_rare_and_the_unseen():
    encoder = TagFeatures(SOURCES["tags"]).fit(TAGGED)
    reference = TfidfVectorizer(analyzer=sorted, min_df=2).fit(TAGS[:4])
    assert encoder.state()["tags"] == ["dog", "me", "sea"]
    expected = np.sqrt(20) * reference.transform(TAGS).toarray()
    np.testing.assert_allclose(dense_rows(encoder, TAGGED), expected, rtol=1e-6)

    binary = dense_rows(TagFeatures(SOURCES["tags"], binary=True).fit(TAGGED), TAGGED)
    np.testing.assert_array_equal(binary, expected > 0)


def test_a_fold_has_its_own_vocabulary():
    fold = dataclasses.replace(
        EXAMPLES, fold_of=draw_folds(EXAMPLES.labels, EXAMPLES.splits, None, 2)
    ).in_fold(0)
    tagging = fold.words["tags"]
    counts = np.bincount(tagging.tag[fold.splits[tagging.image] == TRAIN])
    expected = [tagging.names[tag] for tag in np.flatnonzero(counts > 1)]
    assert (
        TagFeatures(SOURCES["tags"]).fit(EXAMPLES).tags
        != TagFeatures(SOURCES["tags"]).fit(fold).tags
        == expected
    )


def test_tags_are_found_by_name_in_another_dataset():
    encoder = TagFeatures(SOURCES["tags"]).fit(TAGGED)
    other = dataclasses.replace(TAGGED, words=words_of([{"a", *tags} for tags in TAGS]))
    np.testing.assert_array_equal(dense_rows(encoder, other), dense_rows(encoder, TAGGED))
    assert not dense_rows(encoder, dataclasses.replace(TAGGED, words={})).any()


@pytest.mark.parametrize("normalize", ["none", "zscore", "pooled"])
def test_no_source_drowns_another(normalize):
    features = MLP(input="all", normalize=normalize, confidence=True).features()
    inputs = prepare(features, EXAMPLES)
    variances = inputs.rows[inputs.train.rows].var(axis=0)
    totals = {source: variances[at].sum() for source, at in inputs.encoder.columns.items()}

    assert tuple(totals) == tuple(SOURCES)
    assert len(variances) == features.width(EXAMPLES)
    assert SOURCE_VARIANCE < totals.pop("tags") < 2 * SOURCE_VARIANCE
    assert totals == pytest.approx(dict.fromkeys(totals, SOURCE_VARIANCE), rel=1e-3)


def test_the_empty_image_has_no_entity_no_tag_and_average_vectors():
    encoder = MLP(input="all").features().fit(EXAMPLES)
    averages = {
        name: np.tile(matrix[EXAMPLES.within(TRAIN)].mean(0, float), (len(matrix), 1)).astype("f")
        for name, matrix in EXAMPLES.vectors.items()
    }
    nothing = {name: getattr(EXAMPLES, name)[:0] for name in ("image", "entity", "count")}
    empty = dataclasses.replace(EXAMPLES, **nothing, vectors=averages, words={})
    np.testing.assert_allclose(dense_rows(encoder, empty)[0], encoder.empty_image(), atol=1e-5)


@pytest.mark.parametrize("input_", [*SOURCES, "entities+scenes", "tags+concepts", "all"])
def test_an_encoder_comes_back_from_its_state(input_):
    features = MLP(input=input_).features()
    encoder = features.fit(EXAMPLES)
    state = {
        name: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
        for name, value in encoder.state().items()
    }
    restored = features.restore(state, {})
    assert restored.columns == encoder.columns
    np.testing.assert_array_equal(dense_rows(restored, EXAMPLES), dense_rows(encoder, EXAMPLES))


def test_all_stays_the_sources_that_the_training_data_had():
    features = MLP(input="all").features()
    assert features.lacking(PLAIN) is None
    restored = features.restore(features.fit(PLAIN).state(), {})
    assert list(restored.columns) == ["entities", "scenes"]
    np.testing.assert_array_equal(dense_rows(restored, EXAMPLES), dense_rows(restored, PLAIN))


def test_the_papers_inputs_keep_their_scale_and_their_stored_names():
    encoder = MLP(input="entities+scenes", normalize="none").features().fit(EXAMPLES)
    names = {"entities", "node_shift", "node_scale", "logit_shift", "logit_scale"}
    assert set(encoder.state()) == names
    scenes = dense_rows(encoder, EXAMPLES)[:, encoder.columns["scenes"]]
    np.testing.assert_array_equal(scenes, EXAMPLES.vectors["scenes"])


@pytest.mark.parametrize("input_", ["tags", "image+concepts"])
def test_an_mlp_learns_from_the_source_that_tells_the_class(input_):
    config = MLP(input=input_, normalize="none", depth=1, lr=0.01, max_epochs=5)
    (result,) = train([Run(config, 1)], examples_with_every_source(train=800))
    assert result.score_measures["test_auc"] > 0.85


def test_a_users_own_model_takes_any_sources():
    Path("tagged_net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, inputs):\n"
        "        super().__init__(inputs, 2)\n"
    )
    family = family_of("tagged_net:Net", [Path()])
    input_ = keys_of(family)["input"].check("Concepts + tags", "spec.yaml")
    config = family(input=input_, lr=0.03, max_epochs=5)
    (result,) = train([Run(config, 1)], examples_with_every_source(train=800))
    assert input_ == "tags+concepts"
    assert result.score_measures["test_auc"] > 0.9

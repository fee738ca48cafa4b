"""The kinds of input that a model can read. Another package adds one in `privtune.sources`."""

from privtune.core.registry import Registry
from privtune.dataset.dataset import CONCEPTS, ENTITIES, SCENES, TAGS
from privtune.dataset.sources.base import Source, extract_with
from privtune.dataset.sources.entities import EntitySource
from privtune.dataset.sources.scenes import SceneSource
from privtune.dataset.sources.vectors import VectorSource
from privtune.dataset.sources.words import WordSource

__all__ = ["SOURCES", "Source", "VectorSource", "WordSource"]

SOURCES = Registry[Source]("sources", name_of=lambda source: source.name)
"""In the order of their columns in a model's input, which stored models rely on."""


def _register(source: Source) -> None:
    SOURCES.register(source.name, source)


_register(
    EntitySource(
        ENTITIES,
        explained_as="objects",
        supplied_by=f"{extract_with()} or `privtune data import --entities`",
    )
)
_register(
    SceneSource(
        SCENES,
        described_as="scene logits",
        supplied_by=f"{extract_with()} or `privtune data import --scenes`",
    )
)
_register(
    WordSource(
        TAGS,
        supplied_by="`privtune data import --tags FILE` or `privtune extract --tags FILE`",
        remedy="Give a table of them with --tags FILE",
    )
)
_register(
    VectorSource(
        "image",
        described_as="image features",
        explained_as="embedding",
        supplied_by=extract_with("--with image"),
        needs_photos=True,
        explains_columns=False,
    )
)
_register(
    VectorSource(
        "imagenet",
        described_as="ImageNet logits",
        explained_as="ImageNet logits",
        supplied_by=extract_with("--with imagenet"),
        needs_photos=True,
        explains_columns=False,
    )
)
_register(
    VectorSource(
        CONCEPTS,
        supplied_by=extract_with("--concepts FILE"),
        remedy="Extract its photos with --concepts FILE, or give the photos themselves",
        needs_photos=True,
    )
)

"""What the short names of models stand for."""

import re
from collections.abc import Iterable

_MEANINGS = {
    "MLP": "a multi-layer perceptron",
    "MLP-I": "an MLP on the pixels",
    "GA-MLP": "a graph-agnostic MLP, which treats each entity as a node and has no edges",
    "GNN": "a graph neural network",
    "GPA": "the Graph Privacy Advisor, a graph network on objects and scenes",
    "GIP": "a graph network on the deep features of the objects' regions",
    "S2P": "scenes to privacy, a linear layer on the scene scores",
    "SVM": "a linear support vector machine",
    "PCS2": "the rule that calls an image private if it shows a person",
    "PCS3": "the rule that calls an image private if it shows one or two people",
    "PCNH": "a network on the pixels, joined with one on other features",
    "Concat": "an SVM on object, scene and user tags",
    "DMFP": "a fusion that lets each source vote by how reliable it is on similar images",
    "GMMF": "a fusion in which a learnt gate weighs each source's prediction",
    "P-VilBERT": "a fine-tuned vision and language transformer",
}


def meanings_of(texts: Iterable[str]) -> dict[str, str]:
    """Return the meaning of each such name in the `texts`, in any letter case."""
    words = {word for text in texts for word in re.findall(r"[\w-]+", text.casefold())}
    return {name: meaning for name, meaning in _MEANINGS.items() if name.casefold() in words}

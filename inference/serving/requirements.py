"""What a model needs besides privtune's source.

MLflow would find this out by loading the model in a new process, which takes longer than many
searches. Here it follows from the model's card, and a test loads models with nothing else.
"""

import ast
import importlib.metadata
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from privtune.dataset.dataset import CONCEPTS
from privtune.inference.card import CODE_FOLDER, ModelCard
from privtune.inference.serving.networks import networks_of
from privtune.models import user_code

_ALWAYS = (
    "filelock",
    "mlflow",
    "numpy",
    "pandas",
    "pillow",
    "pillow-heif",
    "pyarrow",
    "pydantic",
    "safetensors",
    "torch",
)
_BY_FAMILY = {"gnn": ("torch-geometric",)}
_PROVIDED_MODULES = frozenset({"privtune", "numpy", "pandas", "torch", *sys.stdlib_module_names})


class Requirements(NamedTuple):
    pins: list[str]
    """Lines such as `torch==2.14.1`, with the versions that are installed here."""
    local_code: user_code.Code
    """The modules that a user's own model imports and that no package index has."""


def requirements_of(card: ModelCard, folder: Path) -> Requirements:
    """Return the requirements of the model in `folder`."""
    family = card.config["model"]
    names = {*_ALWAYS, *_BY_FAMILY.get(family, ()), *_network_libraries(card)}
    names.update(map(_canonical, _extending_packages(card)))

    local_code: user_code.Code = ()
    if ":" in family:
        module = family.partition(":")[0]
        distributions, local_code = _user_requirements(module, folder / CODE_FOLDER)
        names.update(map(_canonical, distributions))

    # An index has no build such as torch's `+cpu`.
    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in sorted(names)}
    return Requirements([f"{name}=={version}" for name, version in versions.items()], local_code)


def _extending_packages(card: ModelCard) -> Iterator[str]:
    """Yield the packages that add the model's family or its sources, if an index has them."""
    used = {"privtune.families": [card.config["model"]], "privtune.sources": card.inputs}
    for group, names in used.items():
        for point in importlib.metadata.entry_points(group=group):
            if point.name in names and point.dist and _is_from_an_index(point.dist.name):
                yield point.dist.name


def _network_libraries(card: ModelCard) -> Iterator[str]:
    """Yield the libraries of the networks that the model extracts photos with, or fine-tunes."""
    for stage, weights in networks_of(card).items():
        yield "torchvision"
        if weights.startswith("hf:"):
            # Detectors such as DETR take their backbone from timm.
            yield from ("transformers", "timm", "huggingface-hub")
            if stage == CONCEPTS:
                # SigLIP's tokenizer needs it, and Transformers does not ask for it.
                yield "sentencepiece"
        elif weights.startswith("timm:"):
            yield from ("timm", "huggingface-hub")
        else:
            yield "requests"
            if stage == "objects":
                yield "ultralytics-opencv-headless"


def _canonical(name: str) -> str:
    """Return a distribution's name in the one spelling that package indexes use."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _user_requirements(module: str, stored_code: Path) -> tuple[set[str], user_code.Code]:
    """Return the distributions that a user's module needs, and the code that is in none of them."""
    distributions: set[str] = set()
    local_code: dict[str, str] = {}
    installed = None

    stored = user_code.collect(module, [stored_code])
    stored_modules = {Path(file).parts[0].removesuffix(".py") for file, _ in stored}
    waiting = [module, *_absolute_imports(stored)]
    seen = set()
    while waiting:
        name = waiting.pop()
        top_level = name.partition(".")[0]
        if name in seen or top_level in _PROVIDED_MODULES or top_level in stored_modules:
            continue
        seen.add(name)

        # Listing the installed packages is slow, and most models never get here.
        installed = installed or importlib.metadata.packages_distributions()
        published = list(filter(_is_from_an_index, installed.get(top_level, [])))
        if published:
            distributions.update(published)
        else:
            code = user_code.collect(name, user_code.folders_that_hold(name))
            local_code.update(code)
            waiting += _absolute_imports(code)
    return distributions, tuple(sorted(local_code.items()))


def _absolute_imports(code: user_code.Code) -> Iterator[str]:
    for file, text in code:
        for node in ast.walk(ast.parse(text, file)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _is_from_an_index(name: str) -> bool:
    """Return False for a package that was installed from a folder or a repository.

    A package of that name on an index could be someone else's.
    """
    distribution = importlib.metadata.distribution(name)
    # conda builds its packages from folders, and they keep the record of that.
    if (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return True
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return "dir_info" not in origin and "vcs_info" not in origin

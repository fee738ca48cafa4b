"""Finding or downloading the files of a model's weights.

If the weights cannot be had, the extraction stops. It never uses other or random weights instead.
"""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, Self

from privtune.core.environment import environment
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import cache_folder, write_text
from privtune.features.downloads import DownloadError, download, log
from privtune.features.extraction.places365 import categories_text

PLACES_NAMES = "categories_places365.txt"
CONFIG_FILE = "config.json"

_YOLO_NAME = re.compile(r"(yolov?\d+[a-z0-9-]*|rtdetr-[lx])(\.pt)?")
_YOLO_URL = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_PLACES_NAME = re.compile(r"(?:(resnet18|resnet50)[-_])?places365")
_PLACES_URL = "http://places2.csail.mit.edu/models_places365"
_MODEL_FILES = (CONFIG_FILE, "model.safetensors")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
"""The settings of a Transformers model's image processor are in the first of these that it has."""
_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARY_FILES = (
    "tokenizer.json",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "vocab.txt",
)
_OPTIONAL_TOKENIZER_FILES = (
    *_VOCABULARY_FILES,
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
)
"""Each kind of tokenizer has a few of these."""

Library = Literal["ultralytics", "hf", "checkpoint", "timm"]


@dataclass(frozen=True)
class Weights:
    """The files of one model on this machine."""

    name: str
    """A name or an absolute path that finds these weights again from any folder."""
    library: Library
    files: dict[str, Path]
    """Each file, by the name under which the library looks for it."""

    @cached_property
    def digest(self) -> str:
        """A hash of the content of the files."""
        digest = hashlib.sha256()
        for _, path in sorted(self.files.items()):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]

    @contextmanager
    def in_one_folder(self) -> Iterator[Path]:
        """Yield a folder with links to just these files, as the libraries look for them."""
        with tempfile.TemporaryDirectory(prefix="privtune-") as folder:
            for name, path in self.files.items():
                Path(folder, name).symlink_to(path.resolve())
            yield Path(folder)


@dataclass(frozen=True)
class ModelParts:
    """What a Transformers model has besides its image encoder, known without loading it."""

    has_classifier: bool
    has_text_side: bool

    @classmethod
    def read(cls, config_file: Path) -> Self:
        try:
            config = json.loads(config_file.read_bytes())
            architectures = config.get("architectures") or ()
        except (ValueError, AttributeError):
            raise InputError(f"{config_file}: not the configuration of a model.") from None
        has_classifier = any("ForImageClassification" in name for name in architectures)
        # A classifier that was made from CLIP keeps CLIP's configuration, but not its text side.
        has_both_sides = {"text_config", "vision_config"} <= config.keys()
        return cls(has_classifier, has_text_side=has_both_sides and not has_classifier)


def detector_weights(name: str) -> Weights:
    """Return the weights that `--detector` names. A local file comes before a known name."""
    if name.startswith("hf:"):
        return _hub_weights("hf", name.removeprefix("hf:"), "--detector")

    path = Path(name).expanduser()
    known_name = _YOLO_NAME.fullmatch(name.lower())
    if known_name and not path.is_file():
        path = _download_checkpoint(f"{_YOLO_URL}/{known_name[1]}.pt", "--detector")
    if path.suffix.lower() != ".pt" or not path.is_file():
        raise InputError(
            f"--detector {name}: not a .pt file of Ultralytics weights, a name such as yolov8x, "
            "hf:ORG/NAME or none."
        )
    return Weights(_absolute_if_local(name), "ultralytics", {"model.pt": path})


def image_model_weights(name: str, flag: str) -> Weights:
    """Return the weights of a classifier, or of any image model of the Transformers library."""
    if name.startswith("hf:"):
        return _hub_weights("hf", name.removeprefix("hf:"), flag)
    is_known = name.startswith("timm:") or _PLACES_NAME.fullmatch(name.lower())
    if not is_known and not Path(name).expanduser().is_file():
        raise InputError(
            f"{flag} {name}: not a checkpoint file, timm:NAME or hf:NAME. A folder or a model on "
            f"the Hugging Face Hub needs its prefix, as in hf:{name}."
        )
    return classifier_weights(name, flag)


def with_tokenizer(weights: Weights) -> Weights:
    """Return an image-text model's weights together with the files of its tokenizer.

    These are not among the weights from the start, because a photo's embedding is cached under the
    digest, and is the same with and without concepts.
    """
    model = weights.name.removeprefix("hf:")
    if Path(model).is_absolute():
        paths = [Path(model, file) for file in (*_OPTIONAL_TOKENIZER_FILES, _TOKENIZER_CONFIG)]
        files = {path.name: path for path in paths if path.is_file()}
    else:
        files = _download_tokenizer(model)

    # Without a vocabulary, Transformers would make a tokenizer to which every word is unknown.
    if files.keys().isdisjoint(_VOCABULARY_FILES):
        raise InputError(
            f"{weights.name}: has no tokenizer, which concepts need. Its folder should have "
            f"{_TOKENIZER_CONFIG} and a vocabulary such as tokenizer.json or spiece.model."
        )
    return replace(weights, files=weights.files | files)


def classifier_weights(name: str, flag: str) -> Weights:
    """Return the weights of an image classifier. Messages say that `name` came from `flag`."""
    if name.startswith("timm:"):
        return _hub_weights("timm", name.removeprefix("timm:"), flag)

    path = Path(name).expanduser()
    known_name = _PLACES_NAME.fullmatch(name.lower())
    if known_name and not path.is_file():
        path = _download_places365(known_name[1] or "resnet50", flag)
    if not path.is_file():
        raise InputError(f"{flag} {name}: not a checkpoint file, resnet50-places365 or timm:NAME.")

    files = {"model.pth": path}
    class_names = path.with_name(PLACES_NAMES)
    if class_names.is_file():
        files[PLACES_NAMES] = class_names
    return Weights(_absolute_if_local(name), "checkpoint", files)


def _absolute_if_local(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def _download_places365(architecture: str, flag: str) -> Path:
    file = f"{architecture}_places365.pth.tar"
    was_cached = (cache_folder() / "weights" / file).exists()
    path = _download_checkpoint(f"{_PLACES_URL}/{file}", flag)
    # Stored datasets and models know downloaded weights by a digest that covers this file. Weights
    # that are in the cache without it must stay so, for the same reason.
    if not was_cached:
        write_text(path.with_name(PLACES_NAMES), categories_text())
    return path


def _download_checkpoint(url: str, flag: str) -> Path:
    target = cache_folder() / "weights" / url.rpartition("/")[2]
    try:
        return download(url, target, _is_checkpoint)
    except DownloadError as error:
        raise PrivtuneError(
            f"The weights {target.name} cannot be downloaded: {error}. Fetch\n  {url}\n"
            f"and pass the file as `{flag} PATH`, or put it in {target.parent}."
        ) from None


def _is_checkpoint(path: Path) -> bool:
    """Tell torch's two file formats, zip and pickle, from a proxy's error page."""
    with path.open("rb") as file:
        return file.read(2).startswith((b"PK", b"\x80"))


def _hub_weights(library: Literal["hf", "timm"], model: str, flag: str) -> Weights:
    """Return a model from the Hugging Face Hub, or from a local folder with the same files.

    Only safetensors and JSON are taken, so no download is ever unpickled or run.
    """
    name = f"{library}:{model}"
    folder = Path(model).expanduser()
    if folder.is_dir():
        files = {file: folder / file for file in _MODEL_FILES}
        if library == "hf":
            present = (file for file in _PROCESSOR_FILES if (folder / file).is_file())
            processor_file = next(present, _PROCESSOR_FILES[0])
            files[processor_file] = folder / processor_file
        for file, path in files.items():
            if not path.is_file():
                raise InputError(f"{flag} {name}: the folder has no {file}.")
        return Weights(f"{library}:{_absolute_if_local(model)}", library, files)

    repository = f"timm/{model}" if library == "timm" and "/" not in model else model
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(f"{flag} {name}: not a folder, and not the name of a model on the Hub.")
    option = f"{flag} {library}:FOLDER"
    if library == "timm":
        return Weights(name, library, _download_from_hub(repository, _MODEL_FILES, option))

    # A model that the cache has whole needs no network, whichever processor file it has.
    names = (*_PROCESSOR_FILES, *_MODEL_FILES)
    files = _cached_files(repository, names)
    if files.keys().isdisjoint(_PROCESSOR_FILES) or not files.keys() >= set(_MODEL_FILES):
        files = _download_from_hub(repository, names, option, optional=_PROCESSOR_FILES)
    if files.keys().isdisjoint(_PROCESSOR_FILES):
        raise InputError(f"{flag} {name}: has no {_PROCESSOR_FILES[0]}, so it takes no photos.")
    if _PROCESSOR_FILES[0] in files:
        files.pop(_PROCESSOR_FILES[1], None)
    return Weights(name, library, files)


def _download_tokenizer(repository: str) -> dict[str, Path]:
    # The configuration is downloaded last. So if the cache has it, the files that the cache lacks
    # do not exist, and no network is needed to find that out.
    names = (*_OPTIONAL_TOKENIZER_FILES, _TOKENIZER_CONFIG)
    cached = _cached_files(repository, names)
    if _TOKENIZER_CONFIG in cached and not cached.keys().isdisjoint(_VOCABULARY_FILES):
        return cached
    option = "--concept-model hf:FOLDER"
    return _download_from_hub(repository, names, option, optional=_OPTIONAL_TOKENIZER_FILES)


def _hub() -> Any:
    with environment(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_VERBOSITY="error"):
        import huggingface_hub
    return huggingface_hub


def _cached_files(repository: str, names: Sequence[str]) -> dict[str, Path]:
    found = {file: _hub().try_to_load_from_cache(repository, file) for file in names}
    return {file: Path(path) for file, path in found.items() if isinstance(path, str)}


def _download_from_hub(
    repository: str, names: Sequence[str], option: str, optional: Sequence[str] = ()
) -> dict[str, Path]:
    """Return the files of a model. `option` is how the user passes a folder in its place."""
    hub = _hub()
    files = _cached_files(repository, names)
    for file in names:
        if file in files:
            continue
        try:
            # Without a network this request fails at once, while a download retries for long.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file))
            log.info("Downloading %s of %s", file, repository)
            files[file] = Path(hub.hf_hub_download(repository, file))
        except Exception as error:
            # The Hub's client has no common base class for its failures.
            status = getattr(getattr(error, "response", None), "status_code", None)
            if file in optional and status == HTTPStatus.NOT_FOUND:
                continue
            base_url = f"https://huggingface.co/{repository}/resolve/main"
            urls = "".join(f"\n  {base_url}/{needed}" for needed in names)
            which = ", where they exist," if optional else ""
            raise PrivtuneError(
                f"{repository} cannot be downloaded ({type(error).__name__}). Check its name, "
                f"or fetch{which}{urls}\ninto a folder and pass that as `{option}`."
            ) from None
    return files

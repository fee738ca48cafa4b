"""Finding or downloading the files of a model's weights.

If the weights cannot be had, the extraction stops. It never uses other or random weights instead.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from privtune.core.environment import environment
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import cache_folder
from privtune.features.downloads import DownloadError, download, log

PLACES_NAMES = "categories_places365.txt"

_YOLO_NAME = re.compile(r"(yolov?\d+[a-z0-9-]*|rtdetr-[lx])(\.pt)?")
_YOLO_URL = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_PLACES_NAME = re.compile(r"(?:(resnet18|resnet50)[-_])?places365")
_PLACES_URL = "http://places2.csail.mit.edu/models_places365"
_PLACES_NAMES_URL = f"https://raw.githubusercontent.com/csailvision/places365/master/{PLACES_NAMES}"
_HUB_FILES = {
    "hf": ("config.json", "preprocessor_config.json", "model.safetensors"),
    "timm": ("config.json", "model.safetensors"),
}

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
    # The class names are tried only together with the weights, because names that came later would
    # change the digest. Without the names, the scenes are numbered.
    if not was_cached:
        with suppress(DownloadError):
            download(_PLACES_NAMES_URL, path.with_name(PLACES_NAMES))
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
        files = {file: folder / file for file in _HUB_FILES[library]}
        for file, path in files.items():
            if not path.is_file():
                raise InputError(f"{flag} {name}: the folder has no {file}.")
        return Weights(f"{library}:{_absolute_if_local(model)}", library, files)

    repository = f"timm/{model}" if library == "timm" and "/" not in model else model
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(f"{flag} {name}: not a folder, and not the name of a model on the Hub.")
    return Weights(name, library, _download_from_hub(repository, library, flag))


def _download_from_hub(repository: str, library: str, flag: str) -> dict[str, Path]:
    with environment(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_VERBOSITY="error"):
        import huggingface_hub as hub

    files = {}
    for file in _HUB_FILES[library]:
        cached = hub.try_to_load_from_cache(repository, file)
        if isinstance(cached, str):
            files[file] = Path(cached)
            continue

        log.info("Downloading %s of %s", file, repository)
        try:
            # Without a network this request fails at once, while a download retries for long.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file))
            files[file] = Path(hub.hf_hub_download(repository, file))
        except Exception as error:
            # The Hub's client has no common base class for its failures.
            base_url = f"https://huggingface.co/{repository}/resolve/main"
            urls = "".join(f"\n  {base_url}/{needed}" for needed in _HUB_FILES[library])
            raise PrivtuneError(
                f"{repository} cannot be downloaded ({type(error).__name__}). Check its name, "
                f"or fetch{urls}\ninto a folder and pass that as `{flag} {library}:FOLDER`."
            ) from None
    return files

"""From a model's name to its files on this machine. Nothing ever stands in for them."""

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
    name: str
    """What finds these weights again, from any folder."""
    library: Library
    files: dict[str, Path]
    """By the name under which the library looks for each."""

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for _, path in sorted(self.files.items()):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]


def detector_weights(name: str) -> Weights:
    if name.startswith("hf:"):
        return _from_hub(name, "hf", name.removeprefix("hf:"), "--detector")
    path = Path(name).expanduser()
    if not path.is_file() and (known := _YOLO_NAME.fullmatch(name.lower())):
        path = _downloaded(f"{_YOLO_URL}/{known[1]}.pt", "--detector")
    if path.suffix.lower() != ".pt" or not path.is_file():
        raise InputError(
            f"--detector {name}: not a .pt file of Ultralytics weights, a name such as yolov8x, "
            "hf:ORG/NAME or none."
        )
    return Weights(_lasting(name), "ultralytics", {"model.pt": path})


def classifier_weights(name: str, flag: str) -> Weights:
    if name.startswith("timm:"):
        return _from_hub(name, "timm", name.removeprefix("timm:"), flag)
    path = Path(name).expanduser()
    if not path.is_file() and (known := _PLACES_NAME.fullmatch(name.lower())):
        file = f"{known[1] or 'resnet50'}_places365.pth.tar"
        is_new = not (cache_folder() / "weights" / file).exists()
        path = _downloaded(f"{_PLACES_URL}/{file}", flag)
        if is_new:
            with suppress(DownloadError):  # without their names, the scenes are numbered
                download(_PLACES_NAMES_URL, path.with_name(PLACES_NAMES))
    if not path.is_file():
        raise InputError(f"{flag} {name}: not a checkpoint file, resnet50-places365 or timm:NAME.")
    names = path.with_name(PLACES_NAMES)
    return Weights(
        _lasting(name),
        "checkpoint",
        {"model.pth": path} | ({names.name: names} if names.is_file() else {}),
    )


def _lasting(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def _downloaded(url: str, flag: str) -> Path:
    target = cache_folder() / "weights" / url.rpartition("/")[2]
    try:
        return download(url, target, _is_checkpoint)
    except DownloadError as error:
        raise PrivtuneError(
            f"The weights {target.name} cannot be downloaded: {error}. Fetch\n  {url}\n"
            f"and pass the file as `{flag} PATH`, or put it in {target.parent}."
        ) from None


def _is_checkpoint(path: Path) -> bool:
    """Tell torch's two file formats from a proxy's error page."""
    with path.open("rb") as file:
        return file.read(2).startswith((b"PK", b"\x80"))


def _from_hub(name: str, library: Literal["hf", "timm"], model: str, flag: str) -> Weights:
    """Only safetensors and JSON are taken, so no download is ever unpickled or run."""
    wanted, folder = _HUB_FILES[library], Path(model).expanduser()
    if folder.is_dir():
        if absent := [file for file in wanted if not (folder / file).is_file()]:
            raise InputError(f"{flag} {name}: the folder has no {absent[0]}.")
        return Weights(
            f"{library}:{_lasting(model)}", library, {file: folder / file for file in wanted}
        )

    repository = f"timm/{model}" if library == "timm" and "/" not in model else model
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(f"{flag} {name}: not a folder, and not the name of a model on the Hub.")
    with environment(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_VERBOSITY="error"):
        import huggingface_hub as hub

    files = {}
    for file in wanted:
        if not isinstance(path := hub.try_to_load_from_cache(repository, file), str):
            log.info("Downloading %s of %s", file, repository)
            try:
                # Without a network this fails at once, while a download retries for long.
                hub.get_hf_file_metadata(hub.hf_hub_url(repository, file))
                path = hub.hf_hub_download(repository, file)
            except Exception as error:  # the Hub's client has no common base for its failures
                urls = "".join(
                    f"\n  https://huggingface.co/{repository}/resolve/main/{f}" for f in wanted
                )
                raise PrivtuneError(
                    f"{repository} cannot be downloaded ({type(error).__name__}). Check its name, "
                    f"or fetch{urls}\ninto a folder and pass that as `{flag} {library}:FOLDER`."
                ) from None
        files[file] = Path(path)
    return Weights(name, library, files)

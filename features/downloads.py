"""Files that are downloaded once, into a cache."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

_ATTEMPTS = 4
_TIMEOUTS = (4, 60)
"""Seconds to connect, and between two chunks."""

log = logging.getLogger("privtune")


class DownloadError(Exception):
    """The message is the cause in a few words. The caller says what to do instead."""


def download(url: str, target: Path, is_sound: Callable[[Path], bool] = lambda _: True) -> Path:
    """Return `target`, fetched from `url` unless it is there. It is whole or absent."""
    import pooch
    import requests

    if target.exists():
        return target
    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    cause = ""
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            fetch = pooch.HTTPDownloader(timeout=_TIMEOUTS, chunk_size=2**20)
            pooch.retrieve(url, None, target.name, target.parent, downloader=fetch)
        except requests.HTTPError as error:
            cause = f"the server answered {error.response.status_code}"
            if error.response.status_code < 500 and error.response.status_code != 429:
                break
        except requests.RequestException as error:
            unreachable = isinstance(error, requests.ConnectionError)
            cause = "no connection" if unreachable else "the transfer broke off"
            if unreachable and attempt:  # without a network, more attempts only delay the message
                break
        else:
            if is_sound(target):
                return target
            target.unlink()
            cause = "the server sent something else"
    raise DownloadError(cause)

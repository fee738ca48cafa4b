"""Downloading a file once, into a cache."""

import logging
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

_RETRIES = 3
_CONNECT_SECONDS = 4
_SECONDS_BETWEEN_CHUNKS = 60

log = logging.getLogger("privtune")


class DownloadError(Exception):
    """The message is the cause in a few words. The caller says what to do instead."""


class _RetryableError(ValueError):
    """A failure that may pass. It is a `ValueError` because pooch tries again after those."""


def download(url: str, target: Path, is_valid: Callable[[Path], bool] = lambda _: True) -> Path:
    """Return `target`, which is downloaded from `url` unless it exists. It is never left partial.

    Args:
        is_valid: tells the wanted file from something else, such as a proxy's error page.
    """
    import pooch

    if target.exists():
        return target

    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    cache = pooch.Pooch(
        target.parent,
        base_url="",
        registry={target.name: None},
        urls={target.name: url},
        retry_if_failed=_RETRIES,
    )
    try:
        cache.fetch(target.name, downloader=_Downloader(is_valid))
    except _RetryableError as error:
        raise DownloadError(str(error)) from None
    return target


class _Downloader:
    """Makes each attempt for pooch, and decides which failures deserve another one."""

    def __init__(self, is_valid: Callable[[Path], bool]) -> None:
        self._is_valid = is_valid
        self._attempts = 0

    def __call__(self, url: str, output_file: str, cache: object) -> None:
        import pooch
        import requests

        self._attempts += 1
        timeouts = (_CONNECT_SECONDS, _SECONDS_BETWEEN_CHUNKS)
        try:
            pooch.HTTPDownloader(timeout=timeouts, chunk_size=2**20)(url, output_file, cache)
        except requests.HTTPError as error:
            status = error.response.status_code
            cause = f"the server answered {status}"
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
                raise _RetryableError(cause) from None
            raise DownloadError(cause) from None
        except requests.ConnectionError:
            if self._attempts == 1:
                raise _RetryableError("no connection") from None
            # Without a network, further attempts would only delay the message.
            raise DownloadError("no connection") from None
        except requests.RequestException:
            raise _RetryableError("the transfer broke off") from None

        if not self._is_valid(Path(output_file)):
            raise _RetryableError("the server sent something else")

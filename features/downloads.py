"""Downloading a file once, into a cache."""

import importlib.metadata
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from privtune.core.files import MIB, replacing

if TYPE_CHECKING:
    import requests

MAX_WAIT_SECONDS = 300
"""The longest wait that a server can ask for with `Retry-After`. A longer one ends the download."""
_ATTEMPTS = 4
_CONNECT_SECONDS = 4
_SECONDS_BETWEEN_CHUNKS = 60
_CHUNK_BYTES = MIB // 16
_PROGRESS_SECONDS = 5

log = logging.getLogger("privtune")


class DownloadError(Exception):
    """The message is the cause in a few words. The caller says what to do instead."""


class _RetryableError(DownloadError):
    """A failure that may pass, after `wait` seconds if the server has said so."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class _NoConnectionError(_RetryableError):
    """The server was not reached at all."""


def download(url: str, target: Path, is_valid: Callable[[Path], bool] = lambda _: True) -> Path:
    """Return `target`, which is downloaded from `url` unless it exists. It is never left partial.

    Args:
        is_valid: tells the wanted file from something else, such as a proxy's error page.
    """
    if target.exists():
        return target

    log.info("Downloading %s", url)
    target.parent.mkdir(parents=True, exist_ok=True)
    attempt = 1
    while True:
        try:
            with replacing(target) as scratch:
                _transfer(url, scratch, target.name)
                if not is_valid(scratch):
                    raise _RetryableError("the server sent something else")
            return target
        except _RetryableError as error:
            # Without a network, further attempts would only delay the message.
            attempts = 2 if isinstance(error, _NoConnectionError) else _ATTEMPTS
            if attempt >= attempts:
                raise
            wait = attempt if error.wait is None else error.wait
            log.info("%s: %s. Waiting %.0f s before the next attempt.", target.name, error, wait)
            time.sleep(wait)
        attempt += 1


def _transfer(url: str, file: Path, name: str) -> None:
    import requests

    # Zenodo refuses the User-Agent that `requests` sends by default.
    headers = {"User-Agent": f"privtune/{importlib.metadata.version('privtune')}"}
    timeouts = (_CONNECT_SECONDS, _SECONDS_BETWEEN_CHUNKS)
    try:
        response = requests.get(url, headers=headers, timeout=timeouts, stream=True)
    except requests.ConnectionError:
        raise _NoConnectionError("no connection") from None
    except requests.Timeout:
        raise _RetryableError("the server did not answer") from None
    except requests.RequestException as error:
        raise DownloadError(f"the address cannot be used ({type(error).__name__})") from None

    with response:
        _check_status(response)
        try:
            _save(response, file, name)
        except requests.RequestException:
            raise _RetryableError("the transfer broke off") from None


def _check_status(response: "requests.Response") -> None:
    if response.ok:
        return
    status = response.status_code
    cause = f"the server answered {status}"
    if status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.TOO_MANY_REQUESTS:
        raise DownloadError(cause)

    wait = _requested_wait(response)
    if wait is not None and wait > MAX_WAIT_SECONDS:
        raise DownloadError(
            f"{cause} and asks to wait {wait:,.0f} seconds, which is more than the limit of "
            f"{MAX_WAIT_SECONDS}"
        )
    raise _RetryableError(cause, wait)


def _requested_wait(response: "requests.Response") -> float | None:
    """Return the seconds that `Retry-After` asks for, which holds either seconds or a date."""
    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)

    until = _parse_date(value)
    if until is None:
        return None
    # The wait is measured by the server's clock, because this machine's may differ.
    now = _parse_date(response.headers.get("Date", "")) or datetime.now(UTC)
    return max(0, math.ceil((until - now).total_seconds()))


def _parse_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _save(response: "requests.Response", file: Path, name: str) -> None:
    """Write the response's body, and say every few seconds how much of it has come."""
    length = response.headers.get("Content-Length", "")
    # The length of a compressed answer is not that of the file.
    is_known = length.isdecimal() and "Content-Encoding" not in response.headers
    total = int(length) if is_known else 0

    reported_at = time.monotonic()
    with file.open("wb") as opened:
        for chunk in response.iter_content(_CHUNK_BYTES):
            opened.write(chunk)
            if time.monotonic() - reported_at >= _PROGRESS_SECONDS:
                reported_at = time.monotonic()
                _log_progress(name, opened.tell(), total)
        _log_progress(name, opened.tell(), total)


def _log_progress(name: str, done: int, total: int) -> None:
    if total:
        log.info("%s: %.1f of %.1f MiB (%d%%)", name, done / MIB, total / MIB, 100 * done // total)
    else:
        log.info("%s: %.1f MiB", name, done / MIB)

"""A folder on S3-compatible storage. Credentials and the endpoint are boto3's usual settings."""

import hashlib
import json
import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path

import boto3
import botocore.session
from boto3.exceptions import Boto3Error, S3UploadFailedError
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from privtune.core.errors import FolderInUseError, InputError, PrivtuneError
from privtune.core.files import MIB, visible_files

log = logging.getLogger("privtune")

LEASE_SECONDS = 60
_LEASE_FILE = ".lock"
_THREADS = 8
_UPLOAD_PART_BYTES = 8 * MIB
"""boto3 uploads a large file in parts of this size."""
_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
"""How S3 answers a conditional write when the object is no longer what the writer last saw."""
_CHECKSUM_SETTINGS = ("request_checksum_calculation", "response_checksum_validation")


def checksum_defaults() -> dict[str, str]:
    """Return the settings that turn boto3's optional checksums off, except those the user has made.

    Several S3-compatible stores reject these checksums. The variable of a setting is its name in
    upper case after `AWS_`.
    """
    profile = botocore.session.Session().get_scoped_config()
    return {
        name: "when_required"
        for name in _CHECKSUM_SETTINGS
        if name not in profile and f"AWS_{name.upper()}" not in os.environ
    }


@dataclass(frozen=True)
class _Lease:
    """A lease as it is stored."""

    holder: list[str]
    """The host, and the path of the local copy there."""
    token: str
    etag: str
    has_expired: bool


class S3Folder:
    """The objects below `s3://BUCKET/FOLDER`, named relative to it. Hidden ones are left alone.

    Attributes:
        cache_path: a relative path for a local copy, which differs between endpoints.
        lease_token: what tells this object's lease from every other.
    """

    def __init__(self, address: str) -> None:
        bucket, _, key = address.removeprefix("s3://").partition("/")
        has_bad_part = any(part in ("", ".", "..") for part in key.split("/"))
        if has_bad_part or not re.fullmatch(r"[\w.-]+", bucket):
            raise InputError(f"{address}: write it as s3://BUCKET/FOLDER.")

        self.address = address
        self._bucket = bucket
        self._prefix = f"{key}/"
        self.lease_token = uuid.uuid4().hex
        self._lease_lost = False

        with self._plain_errors():
            settings = Config(
                connect_timeout=5, retries={"mode": "standard"}, **checksum_defaults()
            )
            self._client = boto3.Session().client("s3", config=settings)
        endpoint_hash = hashlib.sha256(self._client.meta.endpoint_url.encode()).hexdigest()[:8]
        self.cache_path = Path(endpoint_hash, bucket, key)

    def list(self) -> dict[str, str]:
        """Return each file's ETag, which is S3's checksum of it."""
        etags = {}
        with self._plain_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix):
                for entry in page.get("Contents", ()):
                    name = entry["Key"].removeprefix(self._prefix)
                    if _is_visible(name):
                        etags[name] = entry["ETag"].strip('"')
        return etags

    def pull(self, folder: Path) -> None:
        """Make `folder` a copy of this one. Its other visible files are deleted."""
        remote_etags = self.list()
        for name in visible_files(folder) - remote_etags.keys():
            (folder / name).unlink()

        def download_if_changed(name: str) -> None:
            file = folder / name
            if _local_etag(file) != remote_etags[name]:
                file.parent.mkdir(parents=True, exist_ok=True)
                self._client.download_file(self._bucket, self._prefix + name, str(file))

        with self._plain_errors(), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(download_if_changed, remote_etags))

    def push(self, folder: Path) -> None:
        """Upload the files of `folder` that are new or changed."""
        remote_etags = self.list()
        changed = {
            name
            for name in visible_files(folder)
            if _local_etag(folder / name) != remote_etags.get(name)
        }

        # Manifests go last, because a reader takes them to mean that the other files are there.
        manifests = {name for name in changed if name.endswith(".json")}
        with ThreadPoolExecutor(_THREADS) as pool:
            for names in (changed - manifests, manifests):
                list(pool.map(lambda name: self.put(name, folder / name), names))

    def put(self, name: str, file: Path) -> None:
        self._check_lease()
        with self._plain_errors():
            self._client.upload_file(str(file), self._bucket, self._prefix + name)

    def delete(self, name: str) -> None:
        self._check_lease()
        with self._plain_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    @contextmanager
    def leased(self, job: str, local: Path) -> Iterator[str | None]:
        """Keep other processes from writing to this folder during the block.

        A lease is a lock that expires unless it is renewed, so a dead process cannot keep it.

        Args:
            job: what the refusal calls the other process's work, such as "search".
            local: the local copy, which the caller has locked. No living process can then hold a
                lease for the same copy, so such a lease is taken over at once.

        Yields:
            The token of the lease that a dead process left behind, if there was one.
        """
        holder = [socket.gethostname(), str(local)]
        in_use = FolderInUseError(f"{self.address}: another {job} is running in this folder.")
        with self._plain_errors():
            left_behind = self._wait_for_expiry(holder, in_use)
            if not self._write_lease(holder, left_behind):
                raise in_use

        done = threading.Event()
        renewer = threading.Thread(target=self._renew_lease, args=[holder, done], daemon=True)
        renewer.start()
        try:
            yield left_behind.token if left_behind else None
        finally:
            done.set()
            renewer.join()
            # A lease that cannot be deleted expires by itself.
            with suppress(PrivtuneError), self._plain_errors():
                if self._own_lease():
                    self.delete(_LEASE_FILE)

    def _check_lease(self) -> None:
        if self._lease_lost:
            raise PrivtuneError(f"{self.address}: another process has taken this folder over.")

    def _wait_for_expiry(self, holder: Sequence[str], in_use: Exception) -> _Lease | None:
        """Return the stored lease, if any, once it is free. Raise `in_use` if it is renewed."""
        first = self._read_lease()
        if first is None or first.has_expired or first.holder == holder:
            return first

        log.info(
            "%s: is locked by a process on %s. If that has died, the lock ends within %d seconds.",
            self.address,
            first.holder[0],
            LEASE_SECONDS,
        )
        while True:
            time.sleep(LEASE_SECONDS / 60)
            lease = self._read_lease()
            if lease is None or lease.has_expired:
                return lease
            if lease.etag != first.etag:
                raise in_use

    def _renew_lease(self, holder: Sequence[str], done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 6):
            # An error may pass, so the next renewal tries again.
            with suppress(BotoCoreError, ClientError):
                lease = self._own_lease()
                if lease is None or not self._write_lease(holder, lease):
                    self._lease_lost = True
                    return

    def _write_lease(self, holder: Sequence[str], replaced: _Lease | None) -> bool:
        """Store this object's lease in place of the one just read. Return whether it is there.

        The write is conditional, so only one of two processes that get here together succeeds.
        """
        # The last part gives each write an ETag of its own.
        body = json.dumps([*holder, self.lease_token, uuid.uuid4().hex])
        request = {"Bucket": self._bucket, "Key": self._prefix + _LEASE_FILE, "Body": body}
        condition = {"IfMatch": replaced.etag} if replaced else {"IfNoneMatch": "*"}
        try:
            self._client.put_object(**request, **condition)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == HTTPStatus.NOT_IMPLEMENTED:
                # Backblaze has no conditional writes. Of two processes, the later write then
                # wins, so each leaves the other some time before it looks.
                self._client.put_object(**request)
                time.sleep(LEASE_SECONDS / 30)
            elif _error_code(error) not in _CONFLICT_CODES:
                raise
            # A conflict may be with this very write, which boto3 repeats if its answer is lost.
            return self._own_lease() is not None
        return True

    def _own_lease(self) -> _Lease | None:
        """Return the stored lease if this object wrote it."""
        lease = self._read_lease()
        return lease if lease and lease.token == self.lease_token else None

    def _read_lease(self) -> _Lease | None:
        try:
            stored = self._client.get_object(Bucket=self._bucket, Key=self._prefix + _LEASE_FILE)
        except self._client.exceptions.NoSuchKey:
            return None
        host, local, token, *_ = json.load(stored["Body"])

        # The age is measured by the server's clock, because this machine's may differ.
        now = parsedate_to_datetime(stored["ResponseMetadata"]["HTTPHeaders"]["date"])
        age = now - stored["LastModified"]
        # Ceph takes an ETag in a condition only without its quotes. Amazon takes both forms.
        etag = stored["ETag"].strip('"')
        return _Lease([host, local], token, etag, age.total_seconds() >= LEASE_SECONDS)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """Turn boto3's errors into one message that names the address and the remedy."""
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            if _error_code(error) == "NoSuchBucket":
                raise InputError(f"{self.address}: no such bucket.") from None
            # The endpoint's address may hold a password.
            cause = re.sub(r"://[^/\s]*@", "://", _error_code(error) or str(error))
            raise PrivtuneError(f"{self.address}: {cause}. {_remedy(error)}") from None


def _remedy(error: Exception) -> str:
    # A failed upload wraps the server's answer in an error of its own.
    answer = error.__context__ if isinstance(error, S3UploadFailedError) else error
    if isinstance(answer, ClientError):
        status = answer.response["ResponseMetadata"]["HTTPStatusCode"]
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return "The storage server failed. Try again later, or read its log."
    return (
        "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, for storage other than Amazon's, "
        "AWS_ENDPOINT_URL."
    )


def _is_visible(name: str) -> bool:
    # This also keeps a name with `..` or a leading slash from leading out of a local copy.
    return all(part and not part.startswith(".") for part in name.split("/"))


def _error_code(error: Exception) -> str:
    return str(error.response["Error"]["Code"]) if isinstance(error, ClientError) else ""


def _local_etag(file: Path) -> str | None:
    """Return the ETag that `file` gets when boto3 uploads it, or None if there is no such file."""
    if not file.is_file():
        return None

    digests = []
    with file.open("rb") as opened:
        while part := opened.read(_UPLOAD_PART_BYTES):
            digests.append(_md5(part))

    if not digests:
        return _md5(b"").hex()
    if len(digests) == 1:
        return digests[0].hex()
    return f"{_md5(b''.join(digests)).hex()}-{len(digests)}"


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()

"""A folder on S3-compatible storage. Credentials and the endpoint are boto3's usual settings."""

import hashlib
import json
import os
import re
import socket
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from privtune.core.errors import FolderInUseError, InputError, PrivtuneError
from privtune.core.files import MIB, visible_files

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


class S3Folder:
    """The objects below `s3://BUCKET/FOLDER`, named relative to it. Hidden ones are left alone.

    Attributes:
        cache_path: a relative path for a local copy, which differs between endpoints.
    """

    def __init__(self, address: str) -> None:
        bucket, _, key = address.removeprefix("s3://").partition("/")
        has_bad_part = any(part in ("", ".", "..") for part in key.split("/"))
        if has_bad_part or not re.fullmatch(r"[\w.-]+", bucket):
            raise InputError(f"{address}: write it as s3://BUCKET/FOLDER.")

        self.address = address
        self._bucket = bucket
        self._prefix = f"{key}/"
        self._lease_token = uuid.uuid4().hex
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
    def leased(self, job: str, local: Path) -> Iterator[None]:
        """Keep other processes from writing to this folder during the block.

        A lease is a lock that expires unless it is renewed, so a dead process cannot keep it.

        Args:
            job: what the refusal calls the other process's work, such as "search".
            local: the local copy, which the caller has locked. No living process can then hold a
                lease for the same copy, so such a lease is taken over at once.
        """
        holder = [socket.gethostname(), str(local)]
        with self._plain_errors():
            etag = self._acquire_lease(holder)
        if etag is None:
            raise FolderInUseError(
                f"{self.address}: another {job} is running in this folder, or was within a minute."
            )

        done = threading.Event()
        renewer = threading.Thread(target=self._renew_lease, args=[holder, etag, done], daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            # A lease that cannot be deleted expires by itself.
            with suppress(PrivtuneError), self._plain_errors():
                if self._etag_of_own_lease():
                    self.delete(_LEASE_FILE)

    def _check_lease(self) -> None:
        if self._lease_lost:
            raise PrivtuneError(f"{self.address}: another process has taken this folder over.")

    def _acquire_lease(self, holder: Sequence[str]) -> str | None:
        """Return the new lease's ETag, or None if another process holds the lease."""
        try:
            lease = self._client.get_object(Bucket=self._bucket, Key=self._prefix + _LEASE_FILE)
        except self._client.exceptions.NoSuchKey:
            condition = {"IfNoneMatch": "*"}
        else:
            if _is_held_by_another(lease, holder):
                return None
            condition = {"IfMatch": lease["ETag"]}

        # The write is conditional, so only one of two processes that get here together succeeds.
        return self._write_lease(holder, **condition)

    def _renew_lease(self, holder: Sequence[str], etag: str, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 6):
            try:
                new_etag = self._write_lease(holder, IfMatch=etag)
            except (BotoCoreError, ClientError):
                continue  # The error may pass, so the next renewal tries again.
            if new_etag is None:
                self._lease_lost = True
                return
            etag = new_etag

    def _write_lease(self, holder: Sequence[str], **condition: str) -> str | None:
        """Return the ETag of this object's lease, or None if another process has written first."""
        # The last part gives each write an ETag of its own.
        body = json.dumps([*holder, self._lease_token, uuid.uuid4().hex])
        try:
            written = self._client.put_object(
                Bucket=self._bucket, Key=self._prefix + _LEASE_FILE, Body=body, **condition
            )
        except ClientError as error:
            if _error_code(error) not in _CONFLICT_CODES:
                raise
            # The conflict may be with a write of our own whose answer was lost: the first try of
            # this one, which boto3 then repeated, or an earlier renewal.
            return self._etag_of_own_lease()
        return str(written["ETag"])

    def _etag_of_own_lease(self) -> str | None:
        """Return the stored lease's ETag if this object wrote it, and otherwise None."""
        try:
            lease = self._client.get_object(Bucket=self._bucket, Key=self._prefix + _LEASE_FILE)
        except self._client.exceptions.NoSuchKey:
            return None
        return str(lease["ETag"]) if self._lease_token in json.load(lease["Body"]) else None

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
            raise PrivtuneError(
                f"{self.address}: {cause}. Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, "
                "for storage other than Amazon's, AWS_ENDPOINT_URL."
            ) from None


def _is_visible(name: str) -> bool:
    # This also keeps a name with `..` or a leading slash from leading out of a local copy.
    return all(part and not part.startswith(".") for part in name.split("/"))


def _is_held_by_another(lease: dict[str, Any], holder: Sequence[str]) -> bool:
    # The age is measured by the server's clock, because this machine's may differ.
    now = parsedate_to_datetime(lease["ResponseMetadata"]["HTTPHeaders"]["date"])
    age = now - lease["LastModified"]
    if age.total_seconds() >= LEASE_SECONDS:
        return False
    host_and_folder = json.load(lease["Body"])[:2]
    return bool(host_and_folder != list(holder))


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

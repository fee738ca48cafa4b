"""A folder on S3-compatible storage. Credentials and the endpoint are boto3's usual settings."""

import hashlib
import json
import re
import socket
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import visible_files

LEASE_SECONDS = 60
_THREADS = 8
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")


class S3Folder:
    """Its files are named relative to it. Hidden ones are left alone."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._bucket, _, key = address.removeprefix("s3://").partition("/")
        if not re.fullmatch(r"[\w.-]+", self._bucket) or {"", ".", ".."} & set(key.split("/")):
            raise InputError(f"{address}: write it as s3://BUCKET/FOLDER.")
        self._prefix, self._lost = f"{key}/", False
        settings = Config(connect_timeout=5, retries={"mode": "standard"})
        with self._plainly():
            self._client = boto3.Session().client("s3", config=settings)
        endpoint = hashlib.sha256(self._client.meta.endpoint_url.encode()).hexdigest()[:8]
        self.place = Path(endpoint, self._bucket, key)

    def list(self) -> dict[str, str]:
        """Return each file's ETag."""
        with self._plainly():
            pages = self._client.get_paginator("list_objects_v2")
            found = {
                entry["Key"].removeprefix(self._prefix): entry["ETag"].strip('"')
                for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix)
                for entry in page.get("Contents", ())
            }
        # This also keeps a name with `..` in it from leading out of a local copy.
        return {n: tag for n, tag in found.items() if all(p[:1] not in "." for p in n.split("/"))}

    def pull(self, folder: Path) -> None:
        """Make `folder` a copy, with nothing else in it."""
        there = self.list()
        for name in visible_files(folder) - there.keys():
            (folder / name).unlink()

        def get(name: str) -> None:
            if _tag(folder / name) != there[name]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                self._client.download_file(self._bucket, self._prefix + name, str(folder / name))

        with self._plainly(), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(get, there))

    def push(self, folder: Path) -> None:
        """Upload what differs. Manifests go last, since they say that the rest is there."""
        there = self.list()
        changed = {n for n in visible_files(folder) if _tag(folder / n) != there.get(n)}
        manifests = {name for name in changed if name.endswith(".json")}
        with ThreadPoolExecutor(_THREADS) as pool:
            for names in (changed - manifests, manifests):
                list(pool.map(lambda name: self.put(name, folder / name), names))

    def put(self, name: str, file: Path) -> None:
        if self._lost:
            raise PrivtuneError(f"{self.address}: another process has taken this folder over.")
        with self._plainly():
            self._client.upload_file(str(file), self._bucket, self._prefix + name)

    def delete(self, name: str) -> None:
        with self._plainly():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    @contextmanager
    def leased(self, job: str, local: Path) -> Iterator[None]:
        """Keep others from writing during the block. A lease that is not renewed runs out.

        Args:
            local: a folder that the caller has locked. So a lease from there is a dead one.
        """
        where = {"Bucket": self._bucket, "Key": f"{self._prefix}.lock"}
        holder, done = [socket.gethostname(), str(local)], threading.Event()

        def write(**condition: str) -> str:
            body = json.dumps([*holder, uuid.uuid4().hex])
            return str(self._client.put_object(**where, Body=body, **condition)["ETag"])

        def renew(tag: str) -> None:
            while not self._lost and not done.wait(LEASE_SECONDS / 6):
                try:
                    tag = write(IfMatch=tag)
                except (BotoCoreError, ClientError) as error:
                    self._lost = _code(error) in _TAKEN

        refusal = InputError(
            f"{self.address}: another {job} is running in this folder, or was within a minute."
        )
        with self._plainly():
            try:
                condition = {"IfNoneMatch": "*"}
                with suppress(self._client.exceptions.NoSuchKey):
                    held = self._client.get_object(**where)
                    now = parsedate_to_datetime(held["ResponseMetadata"]["HTTPHeaders"]["date"])
                    fresh = (now - held["LastModified"]).total_seconds() < LEASE_SECONDS
                    if fresh and json.load(held["Body"])[:2] != holder:
                        raise refusal
                    condition = {"IfMatch": held["ETag"]}
                renewer = threading.Thread(target=renew, args=[write(**condition)], daemon=True)
            except ClientError as error:
                raise (refusal if _code(error) in _TAKEN else error) from None
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            if not self._lost:
                with suppress(PrivtuneError):  # it runs out by itself
                    self.delete(".lock")

    @contextmanager
    def _plainly(self) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            if _code(error) == "NoSuchBucket":
                raise InputError(f"{self.address}: no such bucket.") from None
            cause = re.sub(r"://[^/\s]*@", "://", _code(error) or str(error))
            raise PrivtuneError(
                f"{self.address}: {cause}. Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, "
                "for storage other than Amazon's, AWS_ENDPOINT_URL."
            ) from None


def _code(error: Exception) -> str:
    return str(error.response["Error"]["Code"]) if isinstance(error, ClientError) else ""


def _tag(file: Path) -> str | None:
    """Return the ETag that boto3's upload of a file gets: it sends large ones in parts of 8 MiB."""
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        parts = [_md5(part) for part in iter(lambda: opened.read(8 * 2**20), b"")] or [_md5(b"")]
    return f"{_md5(b''.join(parts)).hex()}-{len(parts)}" if parts[1:] else parts[0].hex()


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()

"""A lake on S3 or Azure.

obstore wraps the same Rust client as deltalake, so data and log sign in with the same settings.
deltalake's own file handler would do, but it holds the GIL while it waits for the network."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from types import ModuleType
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from loadbook.errors import LoadbookError, PassingError, import_extra
from loadbook.model.access import Access
from loadbook.spec.lakes import Bucket, LakeLocation
from loadbook.storage.cloud_options import in_public_azure, store_options
from loadbook.storage.folders import check_folder

_PART_BYTES = 8 << 20
# A job has retries of its own, so a store that is down should say so in seconds.
_RETRIES = 3
_RETRY_SECONDS = 10
_ONELAKE_BLOBS = "blob.fabric.microsoft.com"
_NO_BUCKET = r"NoSuchBucket|ContainerNotFound|(Filesystem|Workspace|Artifact)NotFound"
_OURS = r"S3|MicrosoftAzure|Error performing|object with invalid path"
_SIGN_IN = "Check `auth`, that its secret is current, and that it may read and write there."
_FAULTS: tuple[tuple[str, type[LoadbookError], str], ...] = (
    (
        _NO_BUCKET,
        LoadbookError,
        "There is no such bucket or container. Create it, or correct `path`.",
    ),
    (
        r"StorageFull|QuotaExceeded|507 Insufficient",
        LoadbookError,
        "The store is full. Free some space, then run again.",
    ),
    (
        r"PermanentRedirect|incorrectly configured region|AuthorizationHeaderMalformed",
        LoadbookError,
        "The bucket is in another region. Set `region`.",
    ),
    (
        r"InvalidObjectState|BlobArchived",
        LoadbookError,
        "A file is in an archive tier. Restore it, or leave it out with a narrower pattern.",
    ),
    (
        r"object with invalid path",
        LoadbookError,
        "One file's name has an empty part, `.`, `..` or a control character. Rename it.",
    ),
    (
        r"status code:? (5\d\d|408|429)|error sending request|timed out|(response|request) body",
        PassingError,
        "The store or its sign-in service does not answer. Check `endpoint` and the network.",
    ),
    (
        r"40[13] (Unauthorized|Forbidden)|token request|TokenRequest|AuthenticationFailed"
        r"|privileges|credential|Access ?Key|(Expired|Invalid)Token",
        LoadbookError,
        f"It was not let in. {_SIGN_IN}",
    ),
)


@dataclass(frozen=True)
class CloudLake:
    location: LakeLocation
    bucket: Bucket
    access: Access
    _items: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[type, tuple[LakeLocation, Bucket, Access]]:
        return type(self), (self.location, self.bucket, self.access)  # not the signed-in client

    @property
    def is_onelake(self) -> bool:
        return self.bucket.is_onelake

    def uri(self, relative: str) -> str:
        check_folder(self._key(relative))
        bucket, path = self.bucket, quote(self._key(relative))
        if in_public_azure(bucket):
            return f"abfss://{bucket.name}@{bucket.host}/{path}"
        return f"{'s3' if bucket.cloud == 's3' else 'az'}://{bucket.name}/{path}"

    def options(self) -> dict[str, str]:
        return {
            **store_options(self.location, self.bucket, self.access.secrets),
            **self._client_options,
            "max_retries": str(_RETRIES),
            "retry_timeout": f"{_RETRY_SECONDS}s",
        }

    @contextmanager
    def open_output(self, relative: str) -> Iterator[pa.NativeFile]:
        with self._client() as store:
            upload = self._library.open_writer(
                store, self._key(relative), buffer_size=_PART_BYTES, max_concurrency=2
            )
        yield pa.PythonFile(_Upload(self, upload), mode="w")
        with self._client():
            upload.close()  # only now does the file come to be

    def open_input(self, relative: str) -> pa.NativeFile:
        key = self._key(relative)
        with self._client() as store:
            return pa.PythonFile(_Download(self, key, store.head(key)["size"]), mode="r")

    def read(self, relative: str) -> bytes | None:
        with suppress(FileNotFoundError), self._client() as store:
            return bytes(store.get(self._key(relative)).bytes())
        return None

    def write(self, relative: str, data: bytes) -> None:
        with self._client() as store:
            store.put(self._key(relative), data, use_multipart=False)

    def size(self, relative: str) -> int | None:
        with suppress(FileNotFoundError), self._client() as store:
            return int(store.head(self._key(relative))["size"])
        return None

    def read_range(self, relative: str, start: int, end: int) -> tuple[bytes, str | None]:
        """The bytes, and the ETag of the file that they came from."""
        with self._client() as store:
            answer = store.get(self._key(relative), options={"range": (start, end)})
            mark = answer.meta["e_tag"]
            return bytes(answer.bytes()), mark

    def list(self, relative_folder: str, recursive: bool = False) -> list[str]:
        return sorted(self.objects(relative_folder, recursive))

    def names_after(self, relative_folder: str, name: str) -> Iterable[str]:
        folder = self._key(relative_folder)
        with self._client() as store:
            found = store.list(folder, offset=f"{folder}/{name}").collect()
        return (each["path"].removeprefix(f"{folder}/") for each in found)

    def objects(self, relative_folder: str, recursive: bool) -> dict[str, Any]:
        """By path: each file's `size`, `last_modified` and `e_tag`."""
        folder = self._key(relative_folder) or None
        with self._client() as store:
            if recursive:
                found = store.list(folder).collect()
            else:
                found = store.list_with_delimiter(folder)["objects"]
        return {each["path"].removeprefix(f"{self.bucket.folder}/"): each for each in found}

    def delete(self, relative: str) -> None:
        with suppress(FileNotFoundError), self._client() as store:
            if self.is_onelake:
                item, _, below = self._key(relative).partition("/")
                self._onelake_item(item).delete(below)
            else:
                store.delete(self._key(relative))

    def explain(self, error: BaseException) -> LoadbookError | None:
        from deltalake.exceptions import DeltaError

        # A source's fault may pass this way too, and is not the store's.
        if not isinstance(error, OSError | DeltaError) or not re.search(_OURS, str(error)):
            return None
        text = " ".join(re.sub(r"\x1b\[\d*m|↳", " ", str(error)).split())
        # A query string may hold a signature, in an encoding that would escape redaction.
        text = self.access.secrets.redact(re.sub(r"(https?://[^\s?]+)\?[^\s)]+", r"\1", text))
        for sign, kind, advice in _FAULTS:
            if re.search(sign, text):
                start = f"Connection '{self.access.name}' cannot use {self.location.path}."
                return kind(f"{start} {advice} The store said: {text[:500]}")
        return None

    def _key(self, relative: str) -> str:
        return f"{self.bucket.folder}/{relative}".strip("/")

    @property
    def _client_options(self) -> dict[str, str]:
        plain = (self.location.endpoint or "").startswith("http:")
        return {"connect_timeout": "5s", "timeout": "60s", "allow_http": str(plain).lower()}

    @property
    def _library(self) -> ModuleType:
        return import_extra("obstore", extra=self.bucket.cloud)

    @cached_property
    def _store(self) -> Any:
        return self._connect(self.bucket.name)

    def _connect(self, bucket: str, **overrides: str) -> Any:
        stores = self._library.store
        return (stores.S3Store if self.bucket.cloud == "s3" else stores.AzureStore)(
            bucket,
            config=store_options(self.location, self.bucket, self.access.secrets) | overrides,
            client_options=self._client_options,
            retry_config={
                "max_retries": _RETRIES,
                "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
            },
        )

    def _onelake_item(self, item: str) -> Any:
        """The client deletes by a batch sent to the container. OneLake refuses a batch whose URL
        names only the workspace, so here the item plays the container."""
        if item not in self._items:
            server = self.location.endpoint or f"https://{self.bucket.account}.{_ONELAKE_BLOBS}"
            workspace = f"{server}/{self.bucket.name}"
            self._items[item] = self._connect(item, azure_storage_endpoint=workspace)
        return self._items[item]

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """The store, whose errors leave the block as OSError."""
        failures = self._library.exceptions.BaseError
        try:
            yield self._store
        except (failures, OSError) as error:
            text = str(error).partition("\n\nDebug source")[0]
            absent = isinstance(error, FileNotFoundError) and not re.search(_NO_BUCKET, text)
            raise (FileNotFoundError if absent else OSError)(text) from None


class _Upload(io.RawIOBase):
    def __init__(self, lake: CloudLake, upload: Any) -> None:
        self._lake, self._upload = lake, upload
        self._sent = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._lake._client():
            written = int(self._upload.write(bytes(data)))
        self._sent += written
        return written

    def tell(self) -> int:
        return self._sent


class _Download(io.RawIOBase):
    """Fetches just the ranges that are read."""

    def __init__(self, lake: CloudLake, key: str, size: int) -> None:
        self._lake, self._key, self._size = lake, key, size
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._size, self._at + size)
        if end <= self._at:
            return b""
        with self._lake._client() as store:
            data = bytes(store.get_range(self._key, start=self._at, end=end))
        self._at = end
        return data

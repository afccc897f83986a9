"""A lake on S3 or Azure. Files go through deltalake's own client, so data and log sign in alike."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import pyarrow as pa
from deltalake.exceptions import DeltaError
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileSelector, FileType

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.spec.lakes import (
    Bucket,
    KeyAuth,
    LakeLocation,
    ManagedIdentityAuth,
    SasAuth,
    ServicePrincipalAuth,
)
from loadbook.spec.values import Secret

Options = dict[str, str | Secret | None]

# A job has retries of its own, so a store that is down should say so in seconds.
_PATIENCE = {
    "connect_timeout": "5s",
    "timeout": "60s",
    "max_retries": "3",
    "retry_timeout": "10s",
    "backoff_config.init_backoff": "200ms",
}
_SIGN_IN = "Check `auth`, that its secret is current, and that it may read and write there."
_FAULTS: tuple[tuple[str, type[LoadbookError], str], ...] = (
    (
        r"NoSuchBucket|ContainerNotFound|(Filesystem|Workspace|Artifact)NotFound",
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
        r"status code: (5\d\d|408|429)|error sending request|timed out|body error|decoding response",
        PassingError,
        "The store or its sign-in service does not answer. Check `endpoint` and the network.",
    ),
    (
        r"40[13] (Unauthorized|Forbidden)|token request|TokenRequest|AuthenticationFailed"
        r"|privileges|credential|Access ?Key",
        LoadbookError,
        f"It was not let in. {_SIGN_IN}",
    ),
)


@dataclass(frozen=True)
class CloudLake:
    location: LakeLocation
    bucket: Bucket
    access: Access

    def __reduce__(self) -> tuple[type, tuple[LakeLocation, Bucket, Access]]:
        return type(self), (self.location, self.bucket, self.access)  # not the signed-in client

    @property
    def is_onelake(self) -> bool:
        return self.bucket.is_onelake

    def uri(self, relative: str) -> str:
        bucket = self.bucket
        path = quote(f"{bucket.folder}/{relative}".strip("/"))
        if self._in_public_azure:
            return f"abfss://{bucket.name}@{bucket.host}/{path}"
        return f"{'s3' if bucket.cloud == 's3' else 'az'}://{bucket.name}/{path}"

    @property
    def _in_public_azure(self) -> bool:
        """deltalake knows these hosts, and must be given any other as an endpoint."""
        return (self.bucket.host or "").endswith((".core.windows.net", ".fabric.microsoft.com"))

    def options(self) -> dict[str, str]:
        given = self._s3() if self.bucket.cloud == "s3" else self._azure()
        reveal = self.access.secrets.reveal
        return _PATIENCE | {key: reveal(value) for key, value in given.items() if value is not None}

    def _s3(self) -> Options:
        place = self.location
        options: Options = {"aws_endpoint_url": place.endpoint, "aws_region": place.region}
        if place.endpoint:
            options["aws_region"] = place.region or "us-east-1"
            options["aws_allow_http"] = _flag(place.endpoint.startswith("http:"))
        if isinstance(place.auth, KeyAuth):
            options["aws_access_key_id"] = place.auth.key_id
            options["aws_secret_access_key"] = place.auth.key
            options["aws_session_token"] = place.auth.session_token
        return options

    def _azure(self) -> Options:
        bucket, auth = self.bucket, self.location.auth
        endpoint = self.location.endpoint
        if endpoint is None and bucket.host and not self._in_public_azure:
            endpoint = f"https://{bucket.host.replace('.dfs.', '.blob.')}"
        options: Options = {
            "azure_storage_account_name": bucket.account,
            "azure_storage_endpoint": endpoint,
            "azure_use_fabric_endpoint": _flag(self.is_onelake),
        }
        if emulator := self._emulator():
            # Azurite lists wrongly unless deltalake knows that it is Azurite, and deltalake then
            # takes its address from this variable alone.
            os.environ["AZURITE_BLOB_STORAGE_URL"] = emulator
            options["azure_storage_use_emulator"] = "true"
        match auth:
            case KeyAuth():
                options["azure_storage_account_key"] = auth.key
            case SasAuth():
                options["azure_storage_sas_key"] = auth.token
            case ServicePrincipalAuth():
                options["azure_tenant_id"] = auth.tenant_id
                options["azure_client_id"] = auth.client_id
                options["azure_client_secret"] = auth.client_secret
                options["azure_authority_host"] = auth.authority
            case ManagedIdentityAuth():
                options["azure_client_id"] = auth.client_id
                options["azure_msi_endpoint"] = auth.identity_endpoint
        if (endpoint or "").startswith("http:"):
            options["allow_http"] = "true"
        return options

    def _emulator(self) -> str | None:
        """Azure itself has the account in the host's name. Azurite has it in the path."""
        endpoint, account = self.location.endpoint, self.bucket.account
        if not endpoint or not isinstance(self.location.auth, KeyAuth | SasAuth | None):
            return None
        if (urlsplit(endpoint).hostname or "").startswith(f"{account}."):
            return None
        return endpoint.removesuffix(f"/{account}")

    @cached_property
    def _store(self) -> Any:
        return DeltaStorageHandler(self.uri(""), self.options())

    @contextmanager
    def open_output(self, relative: str) -> Iterator[pa.NativeFile]:
        sink = self._store.open_output_stream(relative)
        try:
            yield sink
            sink.close()
        except BaseException:
            with suppress(Exception):  # closing is the only way to end an upload
                sink.close()
                self.delete(relative)
            raise

    def open_input(self, relative: str) -> pa.NativeFile:
        return self._store.open_input_file(relative)

    def read(self, relative: str) -> bytes | None:
        try:
            with self.open_input(relative) as source:
                return bytes(source.read())
        except FileNotFoundError:
            return None

    def write(self, relative: str, data: bytes) -> None:
        with self._store.open_output_stream(relative) as sink:
            sink.write(data)

    def size(self, relative: str) -> int | None:
        try:
            with self.open_input(relative) as source:
                return int(source.size())
        except FileNotFoundError:
            return None

    def list(self, relative_folder: str, recursive: bool = False) -> list[str]:
        wanted = FileSelector(relative_folder, allow_not_found=True, recursive=recursive)
        found = self._store.get_file_info_selector(wanted)
        return sorted(entry.path for entry in found if entry.type == FileType.File)

    def delete(self, relative: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_file(relative)

    def explain(self, error: BaseException) -> LoadbookError | None:
        if not isinstance(error, OSError | DeltaError | pa.ArrowException):
            return None
        text = " ".join(re.sub(r"\x1b\[\d*m|↳", " ", str(error)).split())
        # A query string may hold a signature, in an encoding that would escape redaction.
        text = self.access.secrets.redact(re.sub(r"(https?://[^\s?]+)\?[^\s)]+", r"\1", text))
        for sign, kind, advice in _FAULTS:
            if re.search(sign, text):
                start = f"Connection '{self.access.name}' cannot use {self.location.path}."
                return kind(f"{start} {advice} The store said: {text[:500]}")
        return None


def _flag(value: bool) -> str:
    return "true" if value else "false"

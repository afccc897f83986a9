"""Where a folder of files lies, on a disk, S3 or Azure, and how to sign in there."""

import re
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from loadbook.spec.values import Secret, Spec

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_AZURE_HOST = re.compile(
    r"([^@]+)@(([a-z0-9-]+)\.(?:dfs|blob)\.(?:core\.[a-z.]+|fabric\.microsoft\.com))", re.IGNORECASE
)
_FORMS = (
    "Write a folder, s3://BUCKET/FOLDER, abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/FOLDER, "
    "abfss://WORKSPACE@onelake.dfs.fabric.microsoft.com/NAME.Lakehouse/Tables, "
    "or az://CONTAINER/FOLDER with `account`."
)


def _server_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("Write it as https://HOST or http://HOST:PORT.")
    if url.username or url.query:
        raise ValueError("Give the address alone. Credentials go under `auth`, as secrets.")
    return text.rstrip("/")


ServerUrl = Annotated[str, AfterValidator(_server_url)]


class KeyAuth(Spec):
    type: Literal["key"]
    key: Secret = Field(description="S3's secret access key, or Azure's account key.")
    key_id: str | Secret | None = Field(default=None, description="S3's access key id.")
    session_token: Secret | None = Field(default=None, description="Of a temporary S3 key.")


class SasAuth(Spec):
    type: Literal["sas"]
    token: Secret = Field(description="A shared access signature.")


class ServicePrincipalAuth(Spec):
    type: Literal["service_principal"]
    tenant_id: str | Secret = Field(description="The Entra tenant's id.")
    client_id: str | Secret = Field(description="The application's id.")
    client_secret: Secret = Field(description="The application's secret.")
    authority: ServerUrl | None = Field(
        default=None, description="Entra's address, in a sovereign cloud."
    )


class ManagedIdentityAuth(Spec):
    type: Literal["managed_identity"]
    client_id: str | Secret | None = Field(default=None, description="Of a user-assigned identity.")
    identity_endpoint: ServerUrl | None = Field(
        default=None, description="Default: the machine's own."
    )


LakeAuth = Annotated[
    KeyAuth | SasAuth | ServicePrincipalAuth | ManagedIdentityAuth, Field(discriminator="type")
]


class Bucket(NamedTuple):
    """A cloud path, taken apart."""

    cloud: Literal["s3", "azure"]
    name: str  # a bucket, a container or a Fabric workspace
    folder: str  # without a slash at either end
    account: str | None = None
    host: str | None = None

    @property
    def is_onelake(self) -> bool:
        return self.account == "onelake" or (self.host or "").endswith(".fabric.microsoft.com")


class LakeLocation(Spec):
    path: str = Field(description="A folder, or an s3://, abfss:// or az:// address.")
    endpoint: ServerUrl | None = Field(
        default=None, description="Of a store other than the cloud's own, such as MinIO."
    )
    region: str | None = Field(default=None, description="Of an S3 bucket.")
    account: str | None = Field(default=None, description="The storage account of an az:// path.")
    auth: LakeAuth | None = Field(default=None, description="Default: what the environment offers.")

    def bucket(self) -> Bucket | None:
        """None for a folder on a disk."""
        url = _URL.fullmatch(self.path)
        if not url:
            return None
        scheme, authority, rest = url[1].lower(), url[2], url[3]
        if "?" in rest or ":" in authority:
            raise ValueError("A path holds no credentials and no port: see `auth` and `endpoint`.")
        parts = [part for part in unquote(rest).split("/") if part]
        if {".", ".."} & set(parts):
            raise ValueError("A cloud path cannot hold `.` or `..`. Write the folder in full.")
        folder = "/".join(parts)
        plain = re.fullmatch(r"[\w.-]+", authority, re.ASCII)
        if scheme in ("s3", "s3a") and plain:
            return Bucket("s3", authority, folder)
        if scheme in ("az", "abfs", "abfss"):
            if host := _AZURE_HOST.fullmatch(authority):
                return Bucket("azure", host[1], folder, host[3].lower(), host[2].lower())
            if plain and self.account:
                return Bucket("azure", authority, folder, self.account.lower())
        raise ValueError(f"{self.path!r} is not a place that loadbook can reach. {_FORMS}")

    @model_validator(mode="after")
    def _fields_suit_the_path(self) -> Self:
        bucket = self.bucket()
        if bucket is None:
            return self  # an environment may swap a cloud path for a folder, and keep the rest
        for name in self._unused_in(bucket):
            raise ValueError(f"`{name}` has no effect on {self.path}. Remove it, or make it null.")
        if bucket.cloud == "s3":
            if self.auth and not (isinstance(self.auth, KeyAuth) and self.auth.key_id):
                raise ValueError("S3 takes auth: {type: key, key_id: ID, key: {secret: NAME}}.")
        elif not re.fullmatch(r"[\w.-]+", bucket.name, re.ASCII):
            raise ValueError(
                f"{bucket.name!r} cannot stand in a URL. In Fabric, give the workspace and the "
                "lakehouse by their ids: abfss://ID@onelake.dfs.fabric.microsoft.com/ID/Tables."
            )
        elif bucket.is_onelake and isinstance(self.auth, KeyAuth):
            raise ValueError("OneLake has no keys. Use service_principal or managed_identity.")
        return self

    def _unused_in(self, bucket: Bucket) -> list[str]:
        given: dict[str, object] = {
            "account": self.account and self.account.lower() != bucket.account
        }
        if bucket.cloud == "azure":
            given["region"] = self.region
            if isinstance(self.auth, KeyAuth):
                given["auth.key_id"] = self.auth.key_id
                given["auth.session_token"] = self.auth.session_token
        return [name for name, value in given.items() if value]

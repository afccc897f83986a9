"""MinIO for S3 and Azurite for Azure, each handing out fresh places to write."""

import base64
import hmac
import os
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.utils import formatdate
from http.client import HTTPConnection

from tests.servers.process import HOST, server_folder, serving
from tests.servers.programs import find

ACCESS_KEY = "testkey"
SECRET_KEY = "only-for-tests-3Vb"
ACCOUNT = "testaccount"
ACCOUNT_KEY = base64.b64encode(b"only-for-tests-9Km").decode()


@dataclass(frozen=True)
class Bucket:
    endpoint: str  # http://127.0.0.1:PORT
    bucket: str
    access_key: str = ACCESS_KEY
    secret_key: str = SECRET_KEY
    region: str = "us-east-1"

    def filesystem(self):
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(
            endpoint_override=self.endpoint,
            access_key=self.access_key,
            secret_key=self.secret_key,
            region=self.region,
            allow_bucket_creation=True,
        )


@dataclass(frozen=True)
class Container:
    endpoint: str  # http://127.0.0.1:PORT, without the account
    container: str
    account: str = ACCOUNT
    key: str = ACCOUNT_KEY


@dataclass(frozen=True)
class MinioServer:
    port: int

    @contextmanager
    def fresh(self):
        bucket = Bucket(f"http://{HOST}:{self.port}", _fresh_name())
        bucket.filesystem().create_dir(bucket.bucket)
        yield bucket


@dataclass(frozen=True)
class AzuriteServer:
    port: int

    @contextmanager
    def fresh(self):
        yield Container(f"http://{HOST}:{self.port}", _create_container(self.port))


@contextmanager
def minio_server():
    minio = find("minio", "minio")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    env = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with server_folder("minio") as folder:
        command = [minio, "server", folder / "data", "--certs-dir", folder / "certs", "--quiet"]
        with serving(
            lambda port: [*command, "--address", f"{HOST}:{port}"],
            lambda port: _request(port, "GET", "/minio/health/cluster", {}),
            folder,
            env=env,
        ) as port:
            yield MinioServer(port)


@contextmanager
def azurite_server():
    command = [find("azurite", "node"), find("azurite", "azurite-blob"), "--blobHost", HOST]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with (
        server_folder("azurite") as folder,
        serving(
            lambda port: [*command, "--blobPort", port],
            _create_container,
            folder,
            env={"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"},
        ) as port,
    ):
        yield AzuriteServer(port)


def _create_container(port):
    """One request with Shared Key signing, which spares the tests an Azure SDK."""
    name = _fresh_name()
    path = f"/{ACCOUNT}/{name}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    standard_headers = [""] * 11
    signed = ["PUT", *standard_headers, *(f"{key}:{value}" for key, value in headers.items())]
    signed += [f"/{ACCOUNT}{path}", "restype:container"]
    signature = hmac.digest(base64.b64decode(ACCOUNT_KEY), "\n".join(signed).encode(), "sha256")
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
    _request(port, "PUT", f"{path}?restype=container", headers)
    return name


def _request(port, method, path, headers):
    with closing(HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        if answer.status >= 300:
            raise OSError(f"{method} {path}: {answer.status} {answer.read()!r}")


def _fresh_name():
    return f"test-{uuid.uuid4().hex[:12]}"

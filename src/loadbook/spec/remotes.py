"""What a connection to a service that runs jobs may say, and which tasks each service takes."""

import ipaddress
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from loadbook.spec.apis import BearerAuth, sound_rate, web_address
from loadbook.spec.base_connection import Connection, Unused
from loadbook.spec.lakes import ManagedIdentityAuth, ServerUrl, ServicePrincipalAuth
from loadbook.spec.values import Name, Secret, Spec, Text, TimeLimit

if TYPE_CHECKING:
    from loadbook.spec.tasks import Task


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _encrypted(address: str) -> str:
    url = urlsplit(web_address(address))
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        raise ValueError("Credentials would cross the network unencrypted. Write https://.")
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[\da-f:]+", url.hostname or "", re.ASCII):
        raise ValueError(f"{url.hostname!r} is not a host's name. Correct it.")
    return address


def _encrypted_authority(auth: object) -> object:
    if isinstance(auth, ServicePrincipalAuth) and auth.authority:
        _encrypted(auth.authority)
    return auth


class DatabricksOAuth(Spec):
    """A Databricks service principal, with a secret made in Databricks."""

    type: Literal["oauth2"]
    client_id: Text | Secret = Field(description="The service principal's application id.")
    client_secret: Secret = Field(description="Its OAuth secret.")


ServiceUrl = Annotated[ServerUrl, AfterValidator(_encrypted)]
EntraAuth = Annotated[
    ServicePrincipalAuth | ManagedIdentityAuth,
    Field(discriminator="type"),
    AfterValidator(_encrypted_authority),
]
DatabricksAuth = Annotated[
    BearerAuth | DatabricksOAuth | ServicePrincipalAuth | ManagedIdentityAuth,
    Field(discriminator="type"),
    AfterValidator(_encrypted_authority),
]
_Rate = Annotated[
    str,
    AfterValidator(sound_rate),
    Field(description="One budget for every job and process that uses this service."),
]


class RemoteConnection(Connection):
    title: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]]  # of task

    timezone: Unused = None
    rate_limit: _Rate
    poll_interval: TimeLimit = Field(
        default=timedelta(seconds=30), description="The longest wait between two looks at a run."
    )
    request_timeout: TimeLimit = Field(
        default=timedelta(minutes=1), description="How long one request may take."
    )
    patience: TimeLimit = Field(
        default=timedelta(minutes=2),
        description="How long the service usually takes, at most, to list a new run or cancel one.",
    )


class EntraConnection(RemoteConnection):
    auth: EntraAuth = Field(description="How to sign in.")
    scope: Text | None = Field(default=None, description="Of its tokens, in a sovereign cloud.")


class DataFactoryConnection(EntraConnection):
    title = "Data Factory"
    kinds = ("pipeline",)

    type: Literal["data_factory"] = "data_factory"
    subscription_id: Name = Field(description="The Azure subscription's id.")
    resource_group: Name = Field(description="The factory's resource group.")
    factory: Name = Field(description="The factory's name.")
    endpoint: ServiceUrl = Field(
        default="https://management.azure.com", description="Resource Manager's address."
    )
    rate_limit: _Rate = "150/10s"  # a factory answers 1,000 monitoring queries a minute


class SynapseConnection(EntraConnection):
    title = "Synapse"
    kinds = ("pipeline",)

    type: Literal["synapse"] = "synapse"
    workspace: str = Field(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9-]*$", description="The workspace's name."
    )
    subscription_id: Name | None = Field(default=None, description="For links to Synapse Studio.")
    resource_group: Name | None = Field(default=None, description="For links to Synapse Studio.")
    endpoint: ServiceUrl | None = Field(
        default=None, description="Default: https://WORKSPACE.dev.azuresynapse.net."
    )
    rate_limit: _Rate = "150/10s"


class FabricConnection(EntraConnection):
    title = "Fabric"
    kinds = ("pipeline", "notebook")

    type: Literal["fabric"] = "fabric"
    workspace: Name = Field(description="The workspace's name or id.")
    endpoint: ServiceUrl = Field(
        default="https://api.fabric.microsoft.com", description="The address of Fabric's API."
    )
    rate_limit: _Rate = "30/10s"


class DatabricksConnection(RemoteConnection):
    title = "Databricks"
    kinds = ("job", "notebook")

    type: Literal["databricks"] = "databricks"
    host: ServiceUrl = Field(description="The workspace's address, with https://.")
    auth: DatabricksAuth = Field(description="How to sign in.")
    cluster_id: Text | None = Field(
        default=None, description="Where notebooks run. Default: serverless compute."
    )
    rate_limit: _Rate = "10/second"

    @model_validator(mode="after")
    def _host_has_no_path(self) -> Self:
        if urlsplit(self.host).path:
            raise ValueError("`host` is the workspace's address alone. Remove the path from it.")
        return self


REMOTE_TYPES: dict[str, type[Connection]] = {
    "data_factory": DataFactoryConnection,
    "synapse": SynapseConnection,
    "fabric": FabricConnection,
    "databricks": DatabricksConnection,
}


def problems_of(task: "Task", connection: RemoteConnection) -> list[str]:
    """What can be told without asking the service."""
    if task.kind not in connection.kinds:
        offered = " or ".join(f"`{kind}`" for kind in connection.kinds)
        return [
            f"{connection.title} cannot run `{task.kind}`. Give the task {offered}, or another "
            "`connection`."
        ]
    if isinstance(connection, DatabricksConnection):
        if task.kind == "notebook" and not task.runs.startswith("/"):
            return [
                f"{task.runs!r} is not a path in the Databricks workspace. Write it from the "
                "root, as in /Workspace/Shared/build_marts."
            ]
    elif not isinstance(connection, FabricConnection) and (
        "/" in task.runs or not task.runs.strip(".")
    ):
        return [f"{task.runs!r} is not a pipeline's name. Give the name alone, without a folder."]
    return []

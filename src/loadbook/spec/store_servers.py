"""Secret stores that are servers. A {secret: NAME} in one of these comes from the environment."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from loadbook.spec.remotes import DatabricksAuth, EntraAuth, ServiceUrl
from loadbook.spec.stores import SecretStore
from loadbook.spec.values import Name, Secret, Spec, Text, TimeLimit


class ServerStore(SecretStore):
    request_timeout: TimeLimit = Field(
        default=timedelta(seconds=10), description="How long one request may take."
    )


class KeyVaultStore(ServerStore):
    type: Literal["key_vault"] = "key_vault"
    url: ServiceUrl = Field(description="The vault's address: https://NAME.vault.azure.net.")
    auth: EntraAuth = Field(description="How to sign in.")


class DatabricksStore(ServerStore):
    type: Literal["databricks"] = "databricks"
    scope: Name = Field(description="The secret scope's name.")
    host: ServiceUrl | None = Field(
        default=None, description="The workspace's address. Not needed inside Databricks."
    )
    auth: DatabricksAuth | None = Field(
        default=None, description="How to sign in. Default: the token in DATABRICKS_TOKEN."
    )

    @model_validator(mode="after")
    def _auth_has_a_host(self) -> Self:
        if self.auth and not self.host:
            raise ValueError("`auth` needs a `host`. Add it, or inside Databricks give neither.")
        return self


class VaultToken(Spec):
    type: Literal["token"] = "token"
    token: Secret = Field(
        default_factory=lambda: Secret(secret="VAULT_TOKEN"),
        description="Default: {secret: VAULT_TOKEN}.",
    )


class VaultAppRole(Spec):
    type: Literal["approle"]
    role_id: Text | Secret = Field(description="The role's id.")
    secret_id: Secret = Field(description="The role's secret id, as {secret: NAME}.")
    mount: Name = Field(default="approle", description="Where the auth method is enabled.")


class VaultStore(ServerStore):
    type: Literal["vault"] = "vault"
    url: ServiceUrl = Field(description="The server's address: https://vault.example.com:8200.")
    mount: Name = Field(default="secret", description="Where the key/value engine is enabled.")
    path: Name | None = Field(default=None, description="The entry whose keys are the secrets.")
    kv_version: int = Field(default=2, ge=1, le=2, description="The engine's version.")
    namespace: Name | None = Field(default=None, description="In Vault Enterprise and HCP.")
    auth: Annotated[VaultToken | VaultAppRole, Field(discriminator="type")] = Field(
        default_factory=VaultToken, description="Default: the token in VAULT_TOKEN."
    )


SERVER_STORES: dict[str, type[SecretStore]] = {
    "key_vault": KeyVaultStore,
    "databricks": DatabricksStore,
    "vault": VaultStore,
}

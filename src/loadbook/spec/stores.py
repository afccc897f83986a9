"""Where the values of secrets come from."""

from typing import Literal

from pydantic import Field

from loadbook.spec.values import Spec, Text

SERVER_TYPES = ("key_vault", "databricks", "vault")
STORE_TYPES = ("env", "files", "airflow", *SERVER_TYPES)


class SecretStore(Spec):
    type: Literal["env", "files", "airflow", "key_vault", "databricks", "vault"] = Field(
        default="env", description="Default: variables, then the .env file."
    )


class FilesStore(SecretStore):
    type: Literal["files"] = "files"
    path: Text = Field(default="/run/secrets", description="The folder with one file per secret.")


class AirflowStore(SecretStore):
    """{secret: NAME} is a variable, and {secret: crm/password} a field of a connection."""

    type: Literal["airflow"] = "airflow"


def store_model(kind: object) -> type[SecretStore]:
    """For an unknown type, the model that will refuse it."""
    if kind in SERVER_TYPES:
        from loadbook.spec.store_servers import SERVER_STORES  # most runs need none of them

        return SERVER_STORES[str(kind)]
    if kind == "airflow":
        return AirflowStore
    return FilesStore if kind == "files" else SecretStore

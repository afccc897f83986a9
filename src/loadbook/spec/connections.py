"""What each type of connection may say. Paths stay as typed, relative to the project folder."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from loadbook.spec.apis import Api
from loadbook.spec.base_connection import REMOTE_TYPE_NAMES, Unused
from loadbook.spec.base_connection import Connection as Connection
from loadbook.spec.lakes import LakeLocation
from loadbook.spec.values import Secret, Spec


class SqliteConnection(Connection):
    type: Literal["sqlite"] = "sqlite"
    path: str = Field(description="The database file, from the project folder.")


class DuckdbConnection(Connection):
    type: Literal["duckdb"] = "duckdb"
    path: str = Field(description="The database file, from the project folder.")


class ServerConnection(Connection):
    host: str = Field(default="localhost", description="The server's name or address.")
    port: int | None = Field(default=None, ge=1, le=65535, description="Default: the usual one.")
    database: str = Field(description="The database's name.")
    user: str | Secret | None = Field(default=None, description="Who signs in.")
    password: Secret | None = Field(default=None, description="{secret: NAME}, never the value.")
    options: dict[str, str | Secret] = Field(
        default_factory=dict, description="More settings for the driver."
    )


class PostgresConnection(ServerConnection):
    type: Literal["postgres"] = "postgres"

    @property
    def place(self) -> str:
        """The same for every usual way to spell one database's address."""
        host = "localhost" if self.host in ("127.0.0.1", "::1") else self.host.lower()
        return f"{host}:{self.port or 5432}/{self.database}"


class MysqlConnection(ServerConnection):
    type: Literal["mysql"] = "mysql"


class SqlServerAuth(Spec):
    """Microsoft Entra's ways to sign in, and Windows's."""

    type: Literal["service_principal", "managed_identity", "entra_default", "windows"]
    client_id: str | Secret | None = Field(
        default=None, description="Of the service principal or user-assigned identity."
    )
    client_secret: Secret | None = Field(default=None, description="Of the service principal.")

    @model_validator(mode="after")
    def _fields_suit_the_type(self) -> Self:
        if self.type == "service_principal":
            if not (self.client_id and self.client_secret):
                raise ValueError("service_principal needs client_id and client_secret. Add them.")
        elif self.client_secret:
            raise ValueError(f"{self.type} takes no client_secret. Remove it.")
        elif self.client_id and self.type != "managed_identity":
            raise ValueError(f"{self.type} takes no client_id. Remove it.")
        return self


class SqlServerConnection(ServerConnection):
    type: Literal["sqlserver"] = "sqlserver"
    auth: SqlServerAuth | None = Field(
        default=None, description="In place of `user` and `password`."
    )

    @model_validator(mode="after")
    def _one_way_to_sign_in(self) -> Self:
        if self.auth and (self.user or self.password):
            raise ValueError("`auth` takes the place of `user` and `password`. Keep one way.")
        return self


class OracleConnection(ServerConnection):
    type: Literal["oracle"] = "oracle"


class SqlalchemyConnection(Connection):
    type: Literal["sqlalchemy"] = "sqlalchemy"
    url: str | Secret = Field(description="Without its password, unless it is a secret whole.")
    password: Secret | None = Field(default=None, description="{secret: NAME}, never the value.")


class DeltaConnection(Connection, LakeLocation):
    type: Literal["delta"] = "delta"
    timezone: Unused = None


class FilesConnection(Connection, LakeLocation):
    type: Literal["files"] = "files"


class RestConnection(Connection, Api):
    type: Literal["rest"] = "rest"


class PluginConnection(Connection):
    """A source from another package. Its other fields are that package's to check."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _with_secrets(cls, given: object) -> object:
        """So that a plug-in can pass any of its fields to `reveal`."""
        if not isinstance(given, dict):
            return given
        return {
            name: Secret(secret=value["secret"])
            if isinstance(value, dict) and list(value) == ["secret"]
            else value
            for name, value in given.items()
        }


CONNECTION_TYPES: dict[str, type[Connection]] = {
    "sqlite": SqliteConnection,
    "duckdb": DuckdbConnection,
    "postgres": PostgresConnection,
    "mysql": MysqlConnection,
    "sqlserver": SqlServerConnection,
    "oracle": OracleConnection,
    "sqlalchemy": SqlalchemyConnection,
    "files": FilesConnection,
    "rest": RestConnection,
    "delta": DeltaConnection,
}
DATABASE_TYPES = ("postgres", "mysql", "sqlserver", "oracle", "sqlite", "duckdb", "sqlalchemy")
TARGET_TYPES = frozenset({"delta", "duckdb", "postgres"})


def connection_model(kind: str) -> type[Connection] | None:
    """None for a type that is not loadbook's own. Rarer models are imported when first named."""
    if kind in CONNECTION_TYPES:
        return CONNECTION_TYPES[kind]
    if kind in REMOTE_TYPE_NAMES:
        from loadbook.spec.remotes import REMOTE_TYPES

        return REMOTE_TYPES[kind]
    from loadbook.spec.alerts import ALERT_TYPES

    return ALERT_TYPES.get(kind)


def every_connection_type() -> dict[str, type[Connection]]:
    from loadbook.spec.alerts import ALERT_TYPES
    from loadbook.spec.remotes import REMOTE_TYPES

    return {**CONNECTION_TYPES, **REMOTE_TYPES, **ALERT_TYPES}


def is_source(kind: str) -> bool:
    return kind != "delta" and kind not in REMOTE_TYPE_NAMES and not carries_alerts(kind)


def carries_alerts(kind: str) -> bool:
    return not (kind in CONNECTION_TYPES or kind in REMOTE_TYPE_NAMES or not connection_model(kind))


def connection_from(fields: dict[str, object]) -> Connection:
    return (connection_model(str(fields.get("type"))) or PluginConnection).model_validate(fields)

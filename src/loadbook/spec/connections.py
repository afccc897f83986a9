"""What each type of connection may say. Paths stay as typed, relative to the project folder."""

from typing import Literal

from pydantic import ConfigDict, Field, model_validator

from loadbook.spec.lakes import LakeLocation
from loadbook.spec.values import Secret, Spec, Zone


class Connection(Spec):
    type: str
    enabled: bool = Field(default=True, description="If false, no enabled load may use it.")
    description: str | None = Field(default=None, description="What it is.")
    timezone: Zone | None = Field(default=None, description="Of its timestamps without a zone.")
    max_parallel: int | None = Field(
        default=None, ge=1, le=10_000, description="How many jobs and readers may use it at once."
    )


class SqliteConnection(Connection):
    type: Literal["sqlite"] = "sqlite"
    path: str


class DuckdbConnection(Connection):
    type: Literal["duckdb"] = "duckdb"
    path: str


class ServerConnection(Connection):
    host: str = "localhost"
    port: int | None = Field(default=None, ge=1, le=65535)
    database: str
    user: str | Secret | None = None
    password: Secret | None = None
    options: dict[str, str | Secret] = Field(default_factory=dict)


class PostgresConnection(ServerConnection):
    type: Literal["postgres"] = "postgres"


class MysqlConnection(ServerConnection):
    type: Literal["mysql"] = "mysql"


class SqlServerConnection(ServerConnection):
    type: Literal["sqlserver"] = "sqlserver"


class OracleConnection(ServerConnection):
    type: Literal["oracle"] = "oracle"


class SqlalchemyConnection(Connection):
    type: Literal["sqlalchemy"] = "sqlalchemy"
    url: str | Secret
    password: Secret | None = None


class DeltaConnection(Connection, LakeLocation):
    type: Literal["delta"] = "delta"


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
    "delta": DeltaConnection,
}
TARGET_TYPES = frozenset({"delta", "duckdb", "postgres"})


def connection_from(fields: dict[str, object]) -> Connection:
    return CONNECTION_TYPES.get(str(fields.get("type")), PluginConnection).model_validate(fields)

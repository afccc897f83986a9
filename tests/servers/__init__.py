"""Real servers on free loopback ports. Each is a context manager, in pytest or outside it:

with postgres_server() as server, server.fresh() as database:
    database.execute("create table t (id int)")
"""

from tests.servers.apis import datasette_server, json_server
from tests.servers.databases import (
    Database,
    DatabaseServer,
    mariadb_server,
    mysql_server,
    postgres_server,
    standby_of,
)
from tests.servers.programs import Missing
from tests.servers.stores import Bucket, Container, azurite_server, minio_server
from tests.servers.vault import vault_server

__all__ = [
    "Bucket",
    "Container",
    "Database",
    "DatabaseServer",
    "Missing",
    "azurite_server",
    "datasette_server",
    "json_server",
    "mariadb_server",
    "minio_server",
    "mysql_server",
    "postgres_server",
    "standby_of",
    "vault_server",
]

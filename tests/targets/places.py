"""Every kind of target, with ways to read and drop its tables that use none of loadbook's code.

@pytest.mark.parametrize("kind", KINDS)
def test_something(kind, request):
    place = open_place(kind, request)
"""

import shutil
from contextlib import closing, contextmanager
from urllib.parse import quote

import pyarrow as pa

KINDS = ("delta", "minio", "azurite", "duckdb", "postgres")  # a server's name marks the test


def open_place(kind, request):
    """An empty place, with `.connection` for a spec, `.read(table)` and `.drop(table)`."""
    if kind == "postgres":
        return PostgresPlace(request.getfixturevalue("postgres"))
    if kind == "minio":
        return on_minio(request.getfixturevalue("minio"), request.getfixturevalue("monkeypatch"))
    if kind == "azurite":
        container = request.getfixturevalue("azurite")
        return on_azurite(container, request.getfixturevalue("monkeypatch"))
    folder = request.getfixturevalue("tmp_path")
    if kind == "duckdb":
        return DuckdbPlace(folder / "mart.duckdb")
    return DeltaPlace({"type": "delta", "path": str(folder / "lake")}, folder / "lake")


def on_minio(minio, monkeypatch):
    monkeypatch.setenv("LAKE_KEY", minio.secret_key)
    connection = {
        "type": "delta",
        "path": f"s3://{minio.bucket}/lake",
        "endpoint": minio.endpoint,
        "auth": {"type": "key", "key_id": minio.access_key, "key": {"secret": "LAKE_KEY"}},
    }
    options = {
        "aws_endpoint_url": minio.endpoint,
        "aws_access_key_id": minio.access_key,
        "aws_secret_access_key": minio.secret_key,
        "aws_region": minio.region,
        "aws_allow_http": "true",
    }
    return DeltaPlace(connection, connection["path"], options)


def on_azurite(azurite, monkeypatch):
    monkeypatch.setenv("LAKE_KEY", azurite.key)
    monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", azurite.endpoint)
    connection = {
        "type": "delta",
        "path": f"az://{azurite.container}/lake",
        "account": azurite.account,
        "endpoint": azurite.endpoint,
        "auth": {"type": "key", "key": {"secret": "LAKE_KEY"}},
    }
    options = {
        "azure_storage_account_name": azurite.account,
        "azure_storage_account_key": azurite.key,
        "azure_storage_use_emulator": "true",
    }
    return DeltaPlace(connection, connection["path"], options)


class DeltaPlace:
    def __init__(self, connection, root, options=None):
        self.connection, self.root, self.options = connection, root, options

    def uri(self, table):
        folder = table.replace(".", "/")
        return f"{self.root}/{quote(folder)}" if self.options else (self.root / folder).as_uri()

    def delta_table(self, table):
        from deltalake import DeltaTable

        return DeltaTable(self.uri(table), storage_options=self.options)

    def read(self, table):
        from deltalake import QueryBuilder

        found = self.delta_table(table)
        rows = pa.table(QueryBuilder().register("t", found).execute("SELECT * FROM t").read_all())
        return _plain(rows)

    def drop(self, table):
        if not self.options:
            return shutil.rmtree(self.root / table.replace(".", "/"))
        from deltalake.fs import DeltaStorageHandler
        from pyarrow.fs import FileSelector

        store = DeltaStorageHandler(self.uri(table), self.options)
        for entry in store.get_file_info_selector(FileSelector("", recursive=True)):
            if entry.is_file:
                store.delete_file(entry.path)
        return None


class DuckdbPlace:
    def __init__(self, path):
        self.path = path
        self.connection = {"type": "duckdb", "path": str(path)}

    @contextmanager
    def connect(self):
        import duckdb

        settings = {"autoinstall_known_extensions": False, "threads": 1}
        with duckdb.connect(self.path, config=settings) as session:
            session.execute("SET TimeZone = 'UTC'")
            yield session

    def execute(self, sql):
        with self.connect() as session:
            session.execute(sql)

    def query(self, sql):
        with self.connect() as session:
            return session.execute(sql).fetchall()

    def read(self, table):
        with self.connect() as session:
            return _plain(session.sql(f"FROM {sql_name(table)}").to_arrow_table())

    def drop(self, table):
        self.execute(f"DROP TABLE {sql_name(table)}")


class PostgresPlace:
    def __init__(self, database):
        self.database = database
        self.connection = database.connection
        self.execute, self.query = database.execute, database.query

    def read(self, table):
        """Through psycopg, so years must lie between 1 and 9999."""
        with closing(self.database.connect()) as session:
            session.execute("SET TimeZone = 'UTC'")
            cursor = session.execute(f"SELECT * FROM {sql_name(table)}", binary=True)
            rows = cursor.fetchall()
            kinds = session.execute(
                "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = "
                "%s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                [sql_name(table)],
            ).fetchall()
        return pa.table(
            {
                column.name: pa.array([row[at] for row in rows], _from_postgres(kinds[at][0]))
                for at, column in enumerate(cursor.description)
            }
        )

    def drop(self, table):
        self.execute(f"DROP TABLE {sql_name(table)}")


def sql_name(table):
    return ".".join('"' + part.replace('"', '""') + '"' for part in table.split(".", 1))


def _from_postgres(name):
    if name.endswith("[]"):
        return pa.list_(_from_postgres(name[:-2]))
    if name.startswith("numeric("):
        return pa.decimal128(*map(int, name[8:-1].split(",")))
    if name.startswith("timestamp"):
        return pa.timestamp("us", None if "without" in name else "UTC")
    aliases = {"boolean": "bool", "smallint": "int16", "integer": "int32", "bigint": "int64"}
    aliases |= {"real": "float", "double precision": "double", "bytea": "binary", "date": "date32"}
    return pa.type_for_alias(aliases.get(name, "string"))


def _plain(rows):
    """Without the view types, dictionaries and item names that differ from reader to reader."""

    def plain(kind):
        if pa.types.is_dictionary(kind):
            return plain(kind.value_type)
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.list_(plain(kind.value_type))
        if pa.types.is_timestamp(kind) and kind.tz:
            return pa.timestamp(kind.unit, "UTC")
        return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)

    return rows.cast(pa.schema((field.name, plain(field.type)) for field in rows.schema))

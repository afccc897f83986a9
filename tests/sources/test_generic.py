"""Any SQLAlchemy URL. The conformance suite reads PostgreSQL and MariaDB this way too."""

import socket
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from sqlalchemy.dialects import mssql, oracle, postgresql

from loadbook.errors import LoadbookError, PassingError
from loadbook.sources import open_source
from loadbook.sources.sql.generic import Generic
from loadbook.sources.sql.generic_types import column_of
from loadbook.spec.connections import connection_from
from loadbook.spec.files import read_specs
from tests.sources.harnesses.url_postgres import by_url


def discover(db, url):
    return open_source(connection_from({"type": "sqlalchemy", "url": url}), db.access).discover()


def test_what_the_driver_would_change_arrives_as_the_sources_text(pg):
    db = by_url(pg, "postgresql+psycopg")
    columns = {"n": "numeric", "j": "json", "i": "interval", "a": "int[]", "z": "timestamptz"}
    row = ("0.000000000000000000000123", '{"n": 0.10}', "2 mons -3 days", "{1,2}")
    db.create("things", {"id": "integer", **columns}, [(1, *row, "2024-03-04 14:00+02")])
    noon = datetime(2024, 3, 4, 12, tzinfo=UTC)
    assert db.read("things", watermark=("z",), since=noon).rows == [(1, *row, noon)]


def test_unsigned_numbers_and_zero_dates_arrive(my):
    db = by_url(my, "mysql+pymysql")
    db.create("things", {"id": "tinyint(1)", "u": "bigint unsigned", "d": "date", "b": "longblob"})
    db.execute(
        "SET sql_mode = '';"
        f" INSERT INTO things VALUES (5, {2**64 - 1}, 0, X'ff'), (6, 0, 20240304, '')"
    )
    assert db.read("things").rows == [
        (5, Decimal(2**64 - 1), None, b"\xff"),
        (6, 0, date(2024, 3, 4), b""),
    ]


def test_a_sqlite_url_starts_at_the_project_and_loses_no_tie(lite):
    lite.create("things", {"id": "integer", "t": "DATETIME"}, [(1, "2024-03-04 12:00:00")])
    (lite.folder / lite.connection["path"]).rename(lite.folder / "shop.db")
    lite.connection = {"type": "sqlalchemy", "url": "sqlite:///shop.db"}
    assert lite.read("things", watermark=("t",), since=datetime(2024, 3, 4, 12)).ids == [1]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("no url", "cannot be read. Write it as"),
        ("mysql://127.0.0.1:port/d", "cannot be read. Write it as"),
        ("nosuch://127.0.0.1/d", "needs a package for 'nosuch'"),
        ("postgresql+pg8000://127.0.0.1:{port}/d", "No module named 'pg8000'"),
        ("mysql+pymysql://127.0.0.1:{port}/d?colour=red", "does not suit the driver.*colour"),
        ("mysql+pymysql://127.0.0.1:{port}/d?connect_timeout=x", "does not suit the driver"),
        ("mysql+pymysql://127.0.0.1:{port}/d", "Check host and port"),
    ],
)
def test_a_bad_url_is_explained(lite, url, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(LoadbookError, match=words) as raised:
            discover(lite, url.format(port=closed.getsockname()[1]))
    assert isinstance(raised.value, PassingError) == ("host" in words)


@pytest.mark.parametrize(
    "url", ["db2://me:hunter2@h/d", "db2://h/d?password=hunter2", "x:///?odbc_connect=PWD%3Dh"]
)
def test_a_password_in_a_url_is_refused(url, tmp_path):
    site = f"connections: {{db: {{type: sqlalchemy, url: '{url}'}}}}"
    (tmp_path / "loadbook.yaml").write_text(site)
    [problem] = read_specs(tmp_path).problems
    assert "holds a literal password" in problem.message


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2"])
def test_no_part_of_a_secret_urls_password_is_shown(my, mariadb, monkeypatch, password):
    monkeypatch.setenv("URL", f"mysql+pymysql://hunter2:{password}@{mariadb.host}:{mariadb.port}/d")
    with pytest.raises(LoadbookError) as raised:
        discover(my, {"secret": "URL"})
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("kind", "held"),
    [
        (oracle.NUMBER(10, 2), pa.decimal128(10, 2)),
        (oracle.NUMBER(30, 0), pa.decimal128(30, 0)),
        (oracle.NUMBER(9, 0), pa.int64()),
        (oracle.NUMBER(), pa.string()),
        (oracle.RAW(16), pa.binary()),
        (mssql.MONEY(), pa.decimal128(19, 4)),
        (mssql.SMALLMONEY(), pa.decimal128(19, 4)),
        (mssql.TIMESTAMP(), pa.binary()),
        (postgresql.MONEY(), pa.string()),
    ],
)
def test_types_whose_family_in_sqlalchemy_misleads(kind, held):
    assert column_of("c", kind, nullable=True).type == held


def test_times_are_spelt_as_oracle_and_sql_server_take_them(lite):
    def dialect(scheme):  # it connects to nothing
        fields = {"type": "sqlalchemy", "url": f"{scheme}://reader@127.0.0.1/db"}
        return Generic(connection_from(fields), lite.access)

    moment = datetime.fromisoformat("2024-01-02 03:04:05.123456+01:00")
    for kind in (oracle.TIMESTAMP(timezone=True), oracle.TIMESTAMP(local_timezone=True)):
        ours, column = dialect("oracle+oracledb"), column_of("c", kind, nullable=True)
        assert ours.literal(moment, column) == "TIMESTAMP '2024-01-02 02:04:05.123456 +00:00'"
        assert ours.select("c", column, False) == "SYS_EXTRACT_UTC(c)"
    for kind, digits in ((mssql.DATETIME(), "123"), (mssql.DATETIME2(), "123456")):
        ours, column = dialect("mssql+mssqlpython"), column_of("c", kind, nullable=True)
        assert (
            ours.literal(moment.replace(tzinfo=None), column) == f"'2024-01-02T03:04:05.{digits}'"
        )

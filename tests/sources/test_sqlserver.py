"""The SQL that goes to SQL Server, and the driver as far as it works without a server."""

import socket
from datetime import UTC, date, datetime
from unittest import mock

import mssql_python
import pyarrow as pa
import pytest
from mssql_python.connection_string_parser import _ConnectionStringParser
from mssql_python.exceptions import sqlstate_to_exception
from pydantic import ValidationError

from loadbook.errors import LoadbookError
from loadbook.model.source import Column
from loadbook.sources.sql import sqlserver_session
from loadbook.sources.sql.dialect import Query
from loadbook.sources.sql.sqlserver import SqlServer
from loadbook.sources.sql.sqlserver_types import TYPES
from loadbook.spec.connections import connection_from
from tests.sources.harness import Harness
from tests.sources.scripted import Scripted

CONNECTION = {"type": "sqlserver", "host": "127.0.0.1", "database": "erp"}
NOON = datetime(2024, 3, 4, 12, 0, 10, 7000)


@pytest.fixture
def db(tmp_path):
    db = Harness(CONNECTION, None, tmp_path)
    with db.opened:
        yield db


@pytest.fixture
def plan(db, monkeypatch):
    """Plans a read of a table whose columns are named for their types."""

    def plan(types, answers=None, **asked):
        session = Scripted(
            "tsql",
            {
                **(answers or {}),
                "sys.partitions": [("dbo", "it's]", "U ", 12)],
                "sys.indexes": [("dbo", "it's]", "pk", True, types[0])],
                "sys.columns": [("dbo", "it's]", True, t, t, t, 20, 12, 7) for t in types],
                "SYSUTCDATETIME": [("2024-03-04 17:00:30.500000", -300)],
                "dm_tran": (answers or {}).get("dm_tran", [(None,)]),
            },
        )
        monkeypatch.setattr(SqlServer, "connect", lambda _: session)
        return session.plan(db.source(), "it's]", **asked)

    return plan


def test_every_type_is_selected_in_sql_that_parses(plan):
    types = [name for rule in TYPES.rules for name in rule.names if "(" not in name] + ["vector"]
    table, _ = plan(types, as_text=frozenset(types))
    assert (table.primary_key, table.estimated_rows, table.is_view) == (("bit",), 12, False)
    assert plan(types)[1].slices[0].sql.endswith(" FROM [dbo].[it's]]]")


@pytest.mark.parametrize(
    ("declared", "kind", "selected"),
    [
        ("tinyint", pa.int16(), "CAST([tinyint] AS smallint)"),
        ("decimal", pa.decimal128(12, 7), "[decimal]"),
        ("money", pa.decimal128(19, 4), "CAST([money] AS decimal(19, 4))"),
        ("timestamp", pa.binary(), "[timestamp]"),
        ("datetime2", pa.timestamp("us"), "CONVERT(varchar(27), [datetime2], 121)"),
        ("xml", pa.string(), "CAST([xml] AS nvarchar(max))"),
        (
            "datetimeoffset",
            pa.timestamp("us", "UTC"),
            "CONVERT(varchar(27), CAST(SWITCHOFFSET([datetimeoffset], '+00:00') AS datetime2(7)),"
            " 121) + '+00:00'",
        ),
    ],
)
def test_a_type_and_how_it_is_selected(plan, declared, kind, selected):
    table, reading = plan([declared])
    assert table.columns[0].type == kind
    assert reading.slices[0].sql.startswith(f"SELECT {selected} FROM")


@pytest.mark.parametrize(
    ("declared", "since", "literal"),
    [
        ("datetime2", NOON, "CAST('2024-03-04T12:00:10.007000' AS datetime2)"),
        ("datetime", NOON, "CAST('2024-03-04T12:00:10.007' AS datetime)"),
        ("datetime", datetime(1, 1, 1), "CAST('1753-01-01T00:00:00.000' AS datetime)"),
        ("smalldatetime", NOON, "CAST('2024-03-04T12:00:00.000' AS datetime)"),
        ("date", date(2024, 3, 4), "CAST('2024-03-04' AS date)"),
        (
            "datetimeoffset",
            NOON.replace(tzinfo=UTC),
            "CAST('2024-03-04T12:00:10.007000+00:00' AS datetimeoffset)",
        ),
        ("varchar", "it's", "'it''s'"),
        ("varchar", "é", "N'é'"),
        ("nvarchar", "a", "N'a'"),
    ],
)
def test_a_window_compares_in_the_columns_own_type(plan, declared, since, literal):
    _, reading = plan([declared], {"MAX(": [(None,)]}, watermark=(declared,), since=since)
    assert f"([{declared}] >= {literal})" in reading.slices[0].sql


def test_a_rowversion_is_capped_by_the_lowest_that_is_uncommitted(plan):
    active, since = (2020).to_bytes(8), (2019).to_bytes(8)
    answers = {"SELECT MIN_ACTIVE_ROWVERSION()": [(active,)]}
    _, reading = plan(["timestamp"], answers, watermark=("timestamp",), since=since)
    assert reading.cap == active
    assert "[timestamp] >= 0x00000000000007e3" in reading.slices[0].sql


@pytest.mark.parametrize(
    ("answer", "cap", "warned"),
    [
        ([(None,)], datetime(2024, 3, 4, 12, 0, 30), False),
        ([(20,)], datetime(2024, 3, 4, 12, 0, 9), False),
        ([(-3580,)], datetime(2024, 3, 4, 12, 0, 9), False),
        (sqlstate_to_exception("42000", "denied"), datetime(2024, 3, 4, 12, 0, 30), True),
    ],
)
def test_a_time_is_capped_by_the_oldest_open_transaction(plan, answer, cap, warned):
    _, reading = plan(["datetime"], {"dm_tran": answer}, watermark=("datetime",))
    assert (reading.cap, "VIEW SERVER STATE" in "".join(reading.warnings)) == (cap, warned)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"user": "me", "password": {"secret": "S"}}, {"uid": "me", "pwd": " a;b}={c "}),
        (
            {
                "auth": {
                    "type": "service_principal",
                    "client_id": "app",
                    "client_secret": {"secret": "S"},
                }
            },
            {"uid": "app", "pwd": " a;b}={c ", "authentication": "ActiveDirectoryServicePrincipal"},
        ),
        ({"auth": {"type": "managed_identity"}}, {"authentication": "ActiveDirectoryMSI"}),
        ({"auth": {"type": "windows"}}, {"trusted_connection": "yes"}),
        (
            {"port": 1444, "options": {"TrustServerCertificate": "true"}},
            {"server": "127.0.0.1,1444", "trustservercertificate": "yes"},
        ),
    ],
)
def test_the_driver_reads_the_connection_as_it_was_meant(db, monkeypatch, fields, expected):
    monkeypatch.setenv("S", " a;b}={c ")
    text = sqlserver_session.connection_string(connection_from(CONNECTION | fields), db.access)
    parsed = _ConnectionStringParser(validate_keywords=True)._parse(text)
    assert parsed == {"server": "127.0.0.1", "database": "erp", **expected}


@pytest.mark.parametrize(
    "auth",
    [
        {"type": "service_principal", "client_id": "app"},
        {"type": "managed_identity", "client_secret": {"secret": "S"}},
        {"type": "windows", "client_id": "app"},
    ],
)
def test_a_sign_in_with_the_wrong_fields_is_refused(auth):
    with pytest.raises(ValidationError, match="client_"):
        connection_from(CONNECTION | {"auth": auth})


@pytest.mark.parametrize(
    ("state", "said", "passing"),
    [
        ("08S01", "TCP Provider: Error code 0x68", True),
        ("40001", "Transaction was deadlocked on lock resources", True),
        ("HY000", "Database 'erp' on server 'a' is not currently available", True),
        ("08001", "SSL Provider: certificate verify failed", False),
        ("28000", "Login failed for user 'me'", False),
        ("42000", "The SELECT permission was denied", False),
    ],
)
def test_only_passing_faults_are_retried(state, said, passing):
    error = sqlstate_to_exception(state, f"[Microsoft][ODBC Driver 18 for SQL Server]{said}")
    fault = sqlserver_session.explain(error)
    assert (said in fault.cause, fault.passing) == (True, passing)


def test_batches_take_the_described_types_and_keep_a_seventh_digit(monkeypatch):
    cursor = mock.create_autospec(mssql_python.Cursor, instance=True)
    sent = {
        "a": pa.array(["x"], pa.large_string()),
        "b": pa.array(["2024-03-04 12:00:10.007"], pa.large_string()),
        "c": pa.array(["2024-03-04 12:00:10.0000004"], pa.large_string()),
    }
    cursor.arrow_batch.side_effect = [pa.record_batch(sent), pa.record_batch(sent)[:0]]
    monkeypatch.setattr(mssql_python, "connect", lambda *_, **__: mock.Mock(cursor=lambda: cursor))
    kinds = {"name": pa.string(), "short": pa.timestamp("us"), "long": pa.timestamp("us")}
    query = Query("", "t", tuple(Column(name, kind, "") for name, kind in kinds.items()))
    (chunk,) = sqlserver_session.SqlServerSession("").chunks(query)
    assert chunk.rows.to_pylist() == [{"name": "x", "short": NOON, "long": sent["c"][0].as_py()}]
    assert chunk.rows["name"].type == chunk.rows["long"].type == pa.string()


def test_the_driver_still_has_the_private_call_that_ends_a_query():
    assert callable(mssql_python.ddbc_bindings.SqlHandle._cancel)


@pytest.mark.slow
def test_the_real_driver_explains_a_closed_port_or_its_missing_libraries(db, monkeypatch):
    monkeypatch.setattr("loadbook.sources.sql.servers.CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        source = db.source(port=closed.getsockname()[1], user="me")
        with pytest.raises(LoadbookError, match=r"Check host and port|libltdl7"):
            source.discover()

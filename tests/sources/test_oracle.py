"""The SQL that goes to Oracle, and the driver as far as it works without a server."""

import socket
from datetime import UTC, datetime
from decimal import Decimal
from unittest import mock

import oracledb
import pyarrow as pa
import pytest

from loadbook.errors import PassingError
from loadbook.sources.sql.dialect import Query
from loadbook.sources.sql.oracle import Oracle, OracleSession
from loadbook.sources.sql.oracle_types import TYPES, column_of, select
from tests.sources.harness import Harness
from tests.sources.scripted import Scripted

NOON = datetime(2024, 3, 4, 12, 0, 10, 7000)
# sqlglot does not know these functions' keywords.
SERIALIZED = {
    "json": "JSON_SERIALIZE(c RETURNING CLOB)",
    "vector": "VECTOR_SERIALIZE(c RETURNING CLOB)",
    "xmltype": "XMLSERIALIZE(CONTENT c AS CLOB)",
    "address_t": "CASE WHEN c IS NOT NULL THEN JSON_OBJECT(c RETURNING CLOB) END",
}


@pytest.fixture
def db(tmp_path):
    db = Harness({"type": "oracle", "host": "127.0.0.1", "database": "erp"}, None, tmp_path)
    with db.opened:
        yield db


@pytest.fixture
def plan(db, monkeypatch):
    """Plans a read of a table with one column, C, given as ALL_TAB_COLUMNS would."""

    def plan(declared, digits=None, scale=None, answers=None, **asked):
        script = {
            "all_views": [("HR", "it's", 0, 12)],
            "all_tab_columns": [("HR", "it's", "Y", "C", declared, digits, scale)],
            "all_constraints": [("HR", "it's", "PK", "P", "C")],
            "SYSTIMESTAMP": [("2024-03-04 17:00:30.500000", "-03:30")],
            "gv$transaction": [(None,)],
            "MAX(": [(None,)],
        }
        session = Scripted("oracle", script | (answers or {}))
        monkeypatch.setattr(Oracle, "connect", lambda _: session)
        return session.plan(db.source(), "it's", **asked)

    return plan


def test_every_type_is_selected_in_sql_that_parses(plan):
    names = {name for rule in TYPES.rules for name in rule.names if "(" not in name}
    for name in sorted(names - SERIALIZED.keys()):
        table, reading = plan(name.upper())
        assert (table.primary_key, table.estimated_rows) == (("C",), 12)
        assert reading.slices[0].sql.endswith(''' FROM "HR"."it's"''')


@pytest.mark.parametrize(
    ("listed", "kind", "selected"),
    [
        (("NUMBER", 18, 0), pa.int64(), 'CAST("C" AS NUMBER(18))'),
        (("NUMBER", None, 0), pa.decimal128(38, 0), """TO_CHAR("C", 'TM9')"""),
        (("NUMBER", 5, -2), pa.decimal128(7, 0), """TO_CHAR("C", 'TM9')"""),
        (("NUMBER", 2, 7), pa.decimal128(7, 7), """TO_CHAR("C", 'TM9')"""),
        (("NUMBER",), pa.string(), r"""REGEXP_REPLACE(TO_CHAR("C", 'TM9'), '^(-?)\.', '\10.')"""),
        (("DATE",), pa.timestamp("us"), """LTRIM(TO_CHAR("C", 'SYYYY-MM-DD HH24:MI:SS'))"""),
        (
            ("TIMESTAMP(9) WITH TIME ZONE", None, 9),
            pa.timestamp("us", "UTC"),
            """LTRIM(TO_CHAR(SYS_EXTRACT_UTC("C"), 'SYYYY-MM-DD HH24:MI:SS.FF9"+00:00"'))""",
        ),
        (("INTERVAL DAY(2) TO SECOND(6)", 2, 6), pa.string(), 'TO_CHAR("C")'),
    ],
)
def test_a_type_and_how_it_is_selected(plan, listed, kind, selected):
    table, reading = plan(*listed)
    assert table.columns[0].type == kind
    assert reading.slices[0].sql.startswith(f"SELECT {selected} FROM")


@pytest.mark.parametrize(
    ("declared", "since", "literal"),
    [
        ("DATE", NOON, "TO_DATE('2024-03-04 12:00:10', 'YYYY-MM-DD HH24:MI:SS')"),
        ("TIMESTAMP(6)", NOON, "TIMESTAMP '2024-03-04 12:00:10.007000'"),
        (
            "TIMESTAMP(6) WITH LOCAL TIME ZONE",
            NOON.replace(tzinfo=UTC),
            "TIMESTAMP '2024-03-04 12:00:10.007000 +00:00'",
        ),
        ("NUMBER", "1.5E+3", "1500"),
        ("RAW", b"\x00\xff", "HEXTORAW('00ff')"),
        ("VARCHAR2", "it's", "'it''s'"),
        ("NVARCHAR2", "é'🎵", r"UNISTR('\00e9\0027\d83c\dfb5')"),
    ],
)
def test_a_window_compares_in_the_columns_own_type(plan, declared, since, literal):
    _, reading = plan(declared, watermark=("C",), since=since)
    assert f'("C" >= {literal})' in reading.slices[0].sql


@pytest.mark.parametrize("declared", SERIALIZED)
def test_a_document_is_selected_as_a_clob_so_that_it_is_not_cut(declared):
    column = column_of("C", declared.upper(), None, None, nullable=True)
    assert select("c", column, False) == SERIALIZED[declared]


def test_a_number_without_a_size_is_split_as_a_number(plan):
    ends = {"MIN(": [("1",)], "MAX(": [("100",)]}
    _, reading = plan("NUMBER", answers=ends, fields={"partition": {"column": "C", "count": 2}})
    assert reading.slices[1].sql.endswith('WHERE ("C" >= 51)')


@pytest.mark.parametrize(
    ("answer", "cap", "warned"),
    [
        ([(20,)], datetime(2024, 3, 4, 13, 30, 9), False),
        (oracledb.DatabaseError("ORA-00942: no such view"), datetime(2024, 3, 4, 13, 30, 30), True),
    ],
)
def test_a_time_is_capped_by_the_oldest_open_transaction(plan, answer, cap, warned):
    _, reading = plan("DATE", answers={"gv$transaction": answer}, watermark=("C",))
    assert (reading.cap, "GV_$TRANSACTION" in "".join(reading.warnings)) == (cap, warned)


def test_frames_take_the_described_types_and_a_date_bc_stays_text(monkeypatch):
    sent = pa.table({"a": ["-.5"], "b": ["2024-03-04 12:00:10"], "c": ["-0300-02-01 00:00:00"]})
    connection = mock.create_autospec(oracledb.Connection, instance=True)
    connection.fetch_df_batches.return_value = [oracledb.from_arrow(sent)]
    monkeypatch.setattr(oracledb, "connect", lambda **_: connection)
    listed = [("N", "NUMBER", 3, 2), ("AD", "DATE", None, None), ("BC", "DATE", None, None)]
    query = Query("", "t", tuple(column_of(*facts, nullable=True) for facts in listed))
    (chunk,) = OracleSession({}).chunks(query)
    assert chunk.rows.to_pylist() == [
        {"N": Decimal("-0.5"), "AD": NOON.replace(microsecond=0), "BC": "-0300-02-01 00:00:00"}
    ]


def test_the_real_driver_takes_our_arguments_and_a_closed_port_may_pass(db, monkeypatch):
    monkeypatch.setenv("S", "only-for-tests")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        fields = {"user": "me", "password": {"secret": "S"}, "options": {"disable_oob": "true"}}
        with pytest.raises(PassingError, match="Check host and port"):
            db.source(port=closed.getsockname()[1], **fields).discover()

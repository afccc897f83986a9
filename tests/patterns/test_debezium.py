"""Debezium's JSON with and without Kafka Connect's schema, laid out as its manual describes."""

from base64 import b64encode
from datetime import date, datetime
from decimal import Decimal

import pytest

from loadbook.errors import LoadbookError
from loadbook.sources.json.connect import Payloads
from tests.patterns.test_change_tables import DEBEZIUM, deliver, event, files

TIME, CONNECT = "io.debezium.time.", "org.apache.kafka.connect.data."
MONEY = {"type": "bytes", "name": f"{CONNECT}Decimal", "parameters": {"scale": "2"}}
DAY = {"type": "int32", "name": f"{TIME}Date"}
FIELDS = {"id": MONEY, "day": DAY, "at": {"name": f"{TIME}MicroTimestamp"}, "price": MONEY}
MARK = "__debezium_unavailable_value"


def packed(number):
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def struct(**fields):
    return {"type": "struct", "fields": [one | {"field": name} for name, one in fields.items()]}


def told(*change):
    payload = event(*change)
    payload["source"]["connector"] = "postgresql"
    return {"schema": struct(before=struct(**FIELDS), after=struct(**FIELDS)), "payload": payload}


def test_values_are_decoded_by_the_schema_in_the_file(each_engine):
    rig = each_engine
    files(rig, changes=DEBEZIUM, expect={"max_rejected": 1})
    row = {"id": packed(100), "day": 19723, "at": 1529507596945104, "price": packed(-(10**19) - 1)}
    deliver(rig, "1.jsonl", told(1, "r", None, row), told(2, "c", None, row | {"id": packed(200)}))
    assert "warning" not in rig.notes
    tombstone = {"schema": None, "payload": None}
    beyond = row | {"id": packed(300), "day": 10**8}
    gone = told(3, "d", {"id": packed(200)})
    assert deliver(rig, "2.jsonl", gone, tombstone, told(4, "c", None, beyond))["rejected"] == 1
    at, price = datetime(2018, 6, 20, 15, 13, 16, 945104), Decimal("-100000000000000000.01")
    assert rig.rows("id", "day", "at", "price") == [(1, date(2024, 1, 1), at, price)]


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (DAY, b"-1", "1969-12-31"),
        ({"name": f"{CONNECT}Timestamp"}, b"-1", "1969-12-31T23:59:59.999000"),
        ({"name": f"{TIME}NanoTimestamp"}, b"1000001999", "1970-01-01T00:00:01.000001"),
        ({"name": f"{TIME}MicroTimestamp"}, b"9223372036825200000", None),
        ({"name": f"{TIME}Time"}, b"36000000", "10:00:00"),
        ({"name": f"{TIME}MicroTime"}, b"-90000500000", "-25:00:00.5"),
        (MONEY, b"1.25", b"1.25"),
        (MONEY, packed(5), b"0.05"),
        (MONEY, "?", "undecodable: ?"),
        (
            {"name": "io.debezium.data.VariableScaleDecimal"},
            {"scale": b"-2", "value": "AQ=="},
            b"100",
        ),
        ({"type": "array", "items": DAY}, [b"0", None], ["1970-01-01", None]),
        ({"type": "int64"}, b"7", b"7"),
    ],
)
def test_each_encoding(schema, sent, meant):
    assert Payloads().of({"schema": struct(v=schema), "payload": {"v": sent}}) == {"v": meant}


def test_a_json_file_of_one_change_is_not_searched_for_a_list_of_records(rig):
    files(rig, changes=DEBEZIUM)
    deliver(rig, "1.json", told(1, "c", None, {"id": 1}))
    deliver(rig, "2.json", event(2, "c", None, {"id": 2, "tags": []}))
    assert rig.rows("id") == [(1,), (2,)]


def test_a_flattened_record_is_decoded_too(rig):
    files(rig, changes={"operation": "__op", "order": "__lsn"})
    payload = {"id": 1, "day": 0, "__op": "c", "__lsn": 5}
    deliver(rig, "1.jsonl", {"schema": struct(day=DAY), "payload": payload})
    assert rig.rows("id", "day") == [(1, date(1970, 1, 1))]


def test_without_a_schema_the_first_load_warns(rig):
    files(rig, changes={"operation": "op", "order": "source_lsn"})
    with pytest.raises(LoadbookError, match="before: before, after: after"):
        deliver(rig, "1.jsonl", told(1, "c", None, {"id": 1, "day": 19723})["payload"])
    rig.spec(changes=DEBEZIUM)
    rig.run()
    assert "schemas.enable=true" in rig.notes
    assert rig.rows("day") == [(19723,)]


def test_a_value_of_any_type_that_was_left_out_is_kept(rig):
    files(rig, changes=DEBEZIUM)
    row = {"id": 1, "blob": "AQ==", "tags": ["a"], "counts": [1]}
    marks = {"blob": b64encode(MARK.encode()).decode(), "tags": [MARK], "counts": [*MARK.encode()]}
    deliver(rig, "1.jsonl", event(1, "c", None, row), event(2, "u", None, row | marks))
    assert rig.rows("blob", "tags", "counts") == [("AQ==", '["a"]', "[1]")]

"""Undo the encodings of Kafka Connect and Debezium, by the schema that travels with a record."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from loadbook.sources.json.values import Number, Record, dumps

DECODED = "decoded"  # set in a Debezium record's `source`, which is not loaded

_MARK = "__debezium_unavailable_value"
_MARK_AS_NUMBERS = [b"%d" % byte for byte in _MARK.encode()]
_MARK_AS_UUID = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"  # named after the mark
# How a column spells a large value that did not change: as text, binary, an array or an hstore.
LEFT_OUT = (
    *(_MARK, b64encode(_MARK.encode()).decode(), _MARK.encode().hex()),
    *map(dumps, ([_MARK], _MARK_AS_NUMBERS, [_MARK_AS_UUID], {_MARK: _MARK})),
)

_Decode = Callable[[Any], Any]
_EPOCH = datetime(1970, 1, 1)
_MOST_DIGITS = 1000  # PostgreSQL's largest declared precision
_SECOND = 10**9  # in nanoseconds
# Debezium's numbers for PostgreSQL's infinity and -infinity, which become null as in a table.
_INFINITE_TIMES = (9223372036825200000, -9223372036832400000)


def is_envelope(record: Record) -> bool:
    return record.keys() == {"schema", "payload"}


class Payloads:
    """Takes each payload out of its envelope. A file's records mostly share one schema."""

    def __init__(self) -> None:
        self._schema: Any = None
        self._decode: _Decode | None = None

    def of(self, record: Record) -> Record:
        if not is_envelope(record):
            return record
        schema, payload = record["schema"], record["payload"]
        if payload is None:  # a tombstone
            return {}
        if not isinstance(payload, dict):
            return record
        if isinstance(schema, dict):
            if schema != self._schema:
                self._schema, self._decode = schema, _decoder(schema)
            if isinstance(source := payload.get("source"), dict):
                source[DECODED] = True
            if self._decode:
                self._decode(payload)
        return payload


def _decoder(schema: Any) -> _Decode | None:
    """None where JSON has the value as it is."""
    if not isinstance(schema, dict):
        return None
    name, fields = str(schema.get("name")), schema.get("fields")
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name == "org.apache.kafka.connect.data.Decimal":
        return lambda value: _decimal(value, schema["parameters"]["scale"])
    if isinstance(fields, list):
        inner = ((str(one.get("field")), _decoder(one)) for one in fields if isinstance(one, dict))
        return partial(_struct, {field: decode for field, decode in inner if decode})
    if each := _decoder(schema.get("items")):
        return partial(_array, each)
    return None


def _tried(decode: _Decode, value: Any) -> Any:
    """What cannot be decoded becomes text that no date or number column takes."""
    try:
        return None if value is None else decode(value)
    except (ValueError, TypeError, LookupError, ArithmeticError):
        return f"undecodable: {value.decode() if isinstance(value, Number) else value}"


def _struct(fields: Mapping[str, _Decode], record: Record) -> Record:
    for field, decode in fields.items():
        if field in record:
            record[field] = _tried(decode, record[field])
    return record


def _array(each: _Decode, values: list[Any]) -> list[Any]:
    return values if values == _MARK_AS_NUMBERS else [_tried(each, value) for value in values]


def _decimal(value: str | Number, scale: str | Number) -> Number:
    if isinstance(value, Number):  # the converter's decimal.format is NUMERIC
        return value
    if abs(int(scale)) > _MOST_DIGITS:
        raise ValueError
    digits = int.from_bytes(b64decode(value, validate=True), signed=True)
    return format(Decimal(f"{digits}e{-int(scale)}"), "f").encode()


def _date(days: Number) -> str:
    return date.fromordinal(_EPOCH.toordinal() + int(days)).isoformat()


def _timestamp(unit: int, value: Number) -> str | None:
    if int(value) in _INFINITE_TIMES:
        return None
    return (_EPOCH + timedelta(microseconds=int(value) * unit // 1000)).isoformat()


def _time(unit: int, value: Number) -> str:
    """MySQL's can be negative, or longer than a day."""
    seconds, nanoseconds = divmod(abs(int(value)) * unit, _SECOND)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (int(value) < 0) + clock + f".{nanoseconds:09}".rstrip("0").rstrip(".")


_UNITS = {"": 10**6, "Micro": 10**3, "Nano": 1}
_BY_NAME: dict[str, _Decode] = {
    "io.debezium.data.VariableScaleDecimal": lambda one: _decimal(one["value"], one["scale"]),
    **{
        f"{package}.{name}": decode
        for package in ("io.debezium.time", "org.apache.kafka.connect.data")
        for prefix, unit in _UNITS.items()
        for name, decode in (
            ("Date", _date),
            (f"{prefix}Timestamp", partial(_timestamp, unit)),
            (f"{prefix}Time", partial(_time, unit)),
        )
    },
}

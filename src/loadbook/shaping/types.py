"""The types that a target column can have: their names, and which one holds which."""

import pyarrow as pa

from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.spec.type_names import MAX_DECIMAL_DIGITS

_BY_NAME = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp_ntz": ZONELESS,
    "timestamp_ltz": INSTANT,
    "binary": pa.binary(),
}
_NAMES = {kind: name for name, kind in _BY_NAME.items()}
_DIGITS = {pa.int8(): 3, pa.int16(): 5, pa.int32(): 10, pa.int64(): 19}


def type_name(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    return _NAMES.get(kind, str(kind))


def cast_type(name: str, source: pa.DataType) -> pa.DataType:
    """The type that a spec's `cast` means. A plain `timestamp` keeps the source's zone, if any."""
    if name == "timestamp":
        return INSTANT if source == INSTANT else ZONELESS
    if name.startswith("decimal("):
        return pa.decimal128(*(int(part) for part in name[len("decimal(") : -1].split(",")))
    return _BY_NAME[name]


def widest(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type that holds every value of both exactly, and means the same by them."""
    both = {one, other}
    if len(both) == 1:
        return one
    if all(pa.types.is_list(kind) for kind in both):
        inner = widest(one.value_type, other.value_type)
        return None if inner is None else pa.list_(inner)
    if both <= _DIGITS.keys():
        return max(both, key=_DIGITS.__getitem__)
    if all(kind in _DIGITS or pa.types.is_decimal(kind) for kind in both):
        scale = max(getattr(kind, "scale", 0) for kind in both)
        digits = scale + max(_DIGITS.get(kind) or kind.precision - kind.scale for kind in both)
        return pa.decimal128(digits, scale) if digits <= MAX_DECIMAL_DIGITS else None
    if both <= {pa.int8(), pa.int16(), pa.int32(), pa.float32(), pa.float64()}:
        return pa.float64()
    return ZONELESS if both == {pa.date32(), ZONELESS} else None

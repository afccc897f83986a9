"""What happens to the values of one source column."""

import hashlib
import hmac
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.model.rows import INSTANT, ZONELESS, true_count
from loadbook.model.source import Column
from loadbook.model.target import Capabilities
from loadbook.shaping.convert import Converted, convert, either, may_hold, rebuilt, shown
from loadbook.shaping.types import cast_type
from loadbook.spec.jobs import Load

NUL_REPLACED = "values whose NUL characters, which this target cannot hold, became U+FFFD"
_TEXTS = (pa.string(), pa.list_(pa.string()))


@dataclass(frozen=True)
class Surroundings:
    """What shaping needs to know beyond the load's own spec."""

    capabilities: Capabilities
    zone: str | None = None  # of the source's zoneless timestamps
    mask_key: bytes = field(default=b"", repr=False)
    can_roll_back: bool = False  # the target keeps earlier versions

    @property
    def mask_key_digest(self) -> str:
        """Tells one key from another, and gives neither away."""
        return hmac.digest(self.mask_key, b"key", hashlib.sha256).hex()[:8]


@dataclass(frozen=True)
class ColumnRule:
    source: str
    name: str
    steps: tuple[pa.DataType, ...]  # the types that a value goes through before any mask
    stored: pa.DataType
    mask: str | None = None

    def clear(self, values: pa.Array, around: Surroundings) -> Converted:
        """The values before masking."""
        return _through(Converted(values), self.steps, around.zone)

    def leaves_alone(self, kind: pa.DataType, around: Surroundings) -> bool:
        """Whether values of this type are stored just as they come."""
        if self.mask or kind != self.stored or self.steps != (kind,):
            return False
        return around.capabilities.holds_nul or kind not in _TEXTS

    def apply(self, values: pa.Array, around: Surroundings) -> Converted:
        if self.mask == "null":
            return Converted(pa.nulls(len(values), self.stored))
        result = self.clear(values, around)
        if self.mask:
            return Converted(hashed(result.values, around.mask_key), result.misfits, result.changed)
        result = _through(result, (self.stored,), around.zone)
        return result if around.capabilities.holds_nul else _without_nul(result)

    def as_text(self, values: pa.Array, around: Surroundings, is_text: bool = False) -> pa.Array:
        """For the rejects table: as the source sent it, unless masked."""
        if self.mask:
            return shown(self.apply(values, around).values)
        text = Converted(shown(values, is_text))
        return (text if around.capabilities.holds_nul else _without_nul(text)).values


def rule_for(column: Column, name: str, load: Load, around: Surroundings) -> ColumnRule:
    kind = pa.string() if column.type == pa.null() else column.type
    steps: tuple[pa.DataType, ...] = ()
    if cast := load.cast.get(column.name):
        kind = cast_type(cast, column.type)
        if kind == pa.date32() and pa.types.is_timestamp(column.type):
            steps = (column.type,)  # text would refuse to lose its time of day
    if not around.capabilities.holds_zoneless or (around.zone and cast != "timestamp_ntz"):
        kind = _swapped(kind, {ZONELESS: INSTANT})
    mask = load.mask.get(column.name)
    stored = pa.string() if mask == "hash" else _swapped(kind, dict(around.capabilities.stored_as))
    return ColumnRule(column.name, name, (*steps, kind), stored, mask)


def hashed(values: pa.Array, key: bytes) -> pa.Array:
    """HMAC-SHA-256 of each value's text, in hex. Equal values still join; nulls stay null."""
    distinct = shown(values).dictionary_encode()
    digests = [
        hmac.digest(key, text.encode(), hashlib.sha256).hex()
        for text in distinct.dictionary.to_pylist()
    ]
    return pa.array(digests, pa.string()).take(distinct.indices)


def _swapped(kind: pa.DataType, swaps: dict[pa.DataType, pa.DataType]) -> pa.DataType:
    if kind not in swaps and pa.types.is_list(kind):
        return pa.list_(_swapped(kind.value_type, swaps))
    return swaps.get(kind, kind)


def _through(result: Converted, kinds: tuple[pa.DataType, ...], zone: str | None) -> Converted:
    for kind in kinds:
        if result.values.type != kind:
            step = convert(result.values, kind, zone)
            misfits = either(result.misfits, step.misfits)
            result = Converted(step.values, misfits, result.changed + step.changed)
    return result


def _without_nul(result: Converted) -> Converted:
    values = result.values
    if values.type not in _TEXTS:
        return result
    is_list = values.type != pa.string()
    text = values.flatten() if is_list else values
    if not may_hold(text, b"\x00"):
        return result
    found = true_count(pc.match_substring(text, "\x00"))
    if not found:
        return result
    text = pc.replace_substring(text, "\x00", "\ufffd")
    values = rebuilt(values, text) if is_list else text
    return Converted(values, result.misfits, result.changed + Counter({NUL_REPLACED: found}))

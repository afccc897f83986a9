from functools import reduce
from operator import or_

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadbook.model.rows import INSTANT, ZONELESS
from loadbook.shaping.convert import convert
from loadbook.shaping.types import widest
from loadbook.sources.inference import choose, examine, type_from_text, type_to_text, widen

MONEY = pa.decimal128(28, 9)
CASES = [
    ([None], pa.null()),
    (["1", "-9223372036854775808", None], pa.int64()),
    (["9223372036854775808"], pa.decimal128(29, 0)),
    (["9" * 38], pa.decimal128(38, 0)),
    (["9" * 39], pa.string()),
    (["1", "2.50", ".5"], MONEY),
    (["0.30000000000000004"], pa.decimal128(38, 19)),
    (["1.5", "1e-05"], pa.float64()),
    (["1.5", "NaN"], pa.float64()),
    (["9007199254740993", "1e3"], pa.decimal128(29, 0)),
    (["1e999"], pa.string()),
    (["007", "8"], pa.string()),
    (["+4412345678"], pa.string()),
    (["12E3"], pa.string()),
    (["0x1F"], pa.string()),
    (["TRUE", "false"], pa.bool_()),
    (["true", "1"], pa.string()),
    (["2024-03-04"], pa.date32()),
    (["2024-03-04", "2024-03-04T10:00"], ZONELESS),
    (["2024-03-04 10:00:00Z", "2024-03-04T10:00:00.5+02:00"], INSTANT),
    (["2024-03-04 10:00:00Z", "2024-03-04 10:00:00"], pa.string()),
]


def text(values):
    return pa.array(values, pa.string())


@pytest.mark.parametrize(("values", "kind"), CASES)
def test_a_type_holds_every_value_and_survives_memory(values, kind):
    assert choose(examine(text(values))) == kind == type_from_text(type_to_text(kind))
    assert convert(text(values), kind).misfits is None


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([v for values, _ in CASES for v in values]), min_size=1, max_size=4)
)
def test_the_type_does_not_depend_on_how_rows_are_cut(values):
    singly = reduce(or_, (examine(text([value])) for value in reversed(values)))
    assert choose(singly) == choose(examine(text(values)))


@pytest.mark.parametrize(
    ("known", "values", "kind"),
    [
        (MONEY, ["12345.678"], MONEY),
        (MONEY, ["1e-05"], MONEY),
        (pa.int64(), ["2.5", "n/a"], MONEY),
        (pa.int64(), ["n/a"], pa.int64()),
        (pa.int64(), ["9" * 20], pa.decimal128(29, 0)),
        (MONEY, ["0.1234567890123"], pa.decimal128(38, 19)),
        (pa.date32(), ["2024-03-04 10:00:00"], ZONELESS),
        (pa.string(), ["1"], pa.string()),
    ],
)
def test_a_known_type_only_widens_and_only_as_a_target_can(known, values, kind):
    assert widen(examine(text(values)), known) == kind == widest(known, kind)

"""Order watermarks that are text by what they mean: 10 after 9, and a time by its instant."""

from loadbook.compare.in_duckdb.workspace import Workspace

_NUMBER = r"-?\d+(\.\d+)?"
_TIME = r"^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d)?(?:\.(\d+))? ?(?:Z|([+-])(\d\d):?(\d\d)?)?)?$"
# Most stamps need no arithmetic, and are far quicker to respell than to take apart.
_PLAIN = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"
_RESPELLED = "concat(stamp[:10], ' ', stamp[12:19], '.', rtrim(stamp[21:], 'Z0'))"
_PARTS = "['day', 'clock', 'seconds', 'fraction', 'sign', 'hours', 'minutes']"
_IN_UTC = """
    strftime(
        try_cast(concat_ws(' ', t.day, nullif(t.clock || t.seconds, '')) AS TIMESTAMP)
        - to_minutes(
            coalesce(try_cast(t.sign || t.hours AS BIGINT), 0) * 60
            + coalesce(try_cast(t.sign || t.minutes AS BIGINT), 0)
        ),
        '%Y-%m-%d %H:%M:%S.'
    ) || rtrim(t.fraction, '0')
"""


def text_order(space: Workspace) -> str:
    """Gives a macro's name. Digits may be part of a code, so they are numbers only if all are."""
    all_numbers = f"bool_and(regexp_full_match(seq::VARCHAR, '{_NUMBER}'))"
    if space.row(f"SELECT {all_numbers} FROM incoming")[0]:
        key = "CASE WHEN stamp IS NOT NULL THEN (try_cast(stamp AS DOUBLE), stamp) END"
    else:
        parts = f"[regexp_extract(stamp, '{_TIME}', {_PARTS})]"
        key = f"coalesce(list_transform({parts}, lambda t: {_IN_UTC})[1], stamp)"
        key = f"if(regexp_full_match(stamp, '{_PLAIN}'), {_RESPELLED}, {key})"
    space.run(f"CREATE OR REPLACE MACRO text_order(stamp) AS {key}")
    return "text_order"

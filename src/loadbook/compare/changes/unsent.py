"""Find the large values that a log leaves out of an update which did not change them.

They are taken from rows that have been shaped already, so no cast or mask is applied twice."""

from loadbook.compare.changes.events import Events
from loadbook.compare.workspace import listed, same


def trace(events: Events) -> None:
    """Make `links_COLUMN`: for each change that lacks it, the earlier change that has its value
    (`origin`), or else the key of the held row that does; or that it is `lost`."""
    space, keys = events.space, events.keys
    former = listed(f"coalesce(f.{key}, e.{key}) AS {key}" for key in keys)
    space.run(f"""
        CREATE TABLE lacking AS
        SELECT e.id, e.unsent, coalesce(f.n, e.n) AS n, {former}
        FROM (FROM events WHERE unsent IS NOT NULL AND NOT flagged) e
        LEFT JOIN (FROM events WHERE id % 2 = 0) f ON e.id - 1 = f.id
    """)
    for column in space.aliases(events.series.unsent):
        links, lacks = f"links_{column}", f"coalesce(contains(unsent, '{column},'), false)"
        space.run(f"""
            CREATE TABLE {links} AS
            SELECT l.id, a.id AS origin, coalesce(a.flagged, false) AS lost,
                coalesce(a.lacks AND NOT a.flagged, false) AS further, {listed(keys, "l")}
            FROM (FROM lacking WHERE {lacks}) l
            ASOF LEFT JOIN (
                SELECT *, {lacks} AS lacks FROM events WHERE flagged OR moved OR NOT {lacks}
            ) a ON {same(keys, "l", "a")} AND l.n > a.n
        """)
        while space.count(f"{links} WHERE further"):  # each round halves a chain of key changes
            space.run(f"""
                CREATE OR REPLACE TABLE {links} AS FROM {links} WHERE NOT further
                UNION ALL SELECT l.id, p.* EXCLUDE (id)
                FROM (FROM {links} WHERE further) l JOIN {links} p ON l.origin = p.id
            """)


def fill(events: Events, needed: str) -> int:
    """Complete those rows of `incoming`. Tells how many values were nowhere to be found."""
    space, keys, names = events.space, listed(events.keys), sorted(events.series.unsent)
    columns = space.aliases(names)
    for column in columns:
        space.run(f"DELETE FROM links_{column} WHERE id NOT IN (SELECT id FROM {needed})")
    asked = " UNION ".join(f"SELECT {keys} FROM links_{c} WHERE origin IS NULL" for c in columns)
    space.run(f"CREATE TABLE asked AS SELECT DISTINCT * FROM ({asked})")
    events.held_rows(
        names,
        "asked",
        f"""
        CREATE TABLE kept AS SELECT {keys}, {listed(columns)} FROM scanned s
        SEMI JOIN asked USING ({keys})
        SEMI JOIN (FROM holding WHERE live = 1) USING ({keys}) WHERE {events.live("s")}
        """,
    )
    missing = 0
    for column in columns:
        space.run(f"""
            CREATE TABLE filled_{column} AS
            SELECT l.id, i.{column} AS value FROM incoming i
            JOIN (FROM links_{column} WHERE NOT lost) l ON i.id = l.origin
            UNION ALL SELECT l.id, k.{column} FROM kept k
            JOIN (FROM links_{column} WHERE origin IS NULL) l USING ({keys})
        """)
        missing += space.count(f"links_{column}") - space.count(f"filled_{column}")
    space.view("sent", events.series.files, space.schema)
    values = listed(
        f"coalesce(s.{column}, filled_{column}.value) AS {column}" for column in columns
    )
    joins = " ".join(f"LEFT JOIN filled_{c} ON s.id = filled_{c}.id" for c in columns)
    space.db.unregister("incoming")
    space.run(f"CREATE TEMP VIEW incoming AS SELECT s.* REPLACE ({values}) FROM sent s {joins}")
    return missing

from tests.sources.harness import Harness, standard_literal


def literal(value):
    return f"'\\x{value.hex()}'" if isinstance(value, bytes) else standard_literal(value)


def harness(request, tmp_path):
    server = request.getfixturevalue("postgres")
    sleeping = (
        "SELECT count(*) FROM pg_stat_activity"
        " WHERE datname = current_database() AND wait_event = 'PgSleep'"
    )
    return Harness(
        server.connection,
        server.execute,
        tmp_path,
        types={"binary": "bytea"},
        literal=literal,
        schema="public",
        endless="SELECT 1 AS n FROM pg_sleep(600)",
        running=lambda: server.query(sleeping)[0][0],
        shares_snapshot=True,
    )

from tests.sources.harness import Harness, standard_literal


def quote(name):
    return "`" + name.replace("`", "``") + "`"


def literal(value):
    return standard_literal(value).replace("\\", "\\\\")


def harness(request, tmp_path):
    server = request.getfixturevalue("mariadb")
    sleeping = (
        "SELECT count(*) FROM information_schema.processlist"
        " WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info LIKE '%endless%'"
    )
    return Harness(
        server.connection,
        server.execute,
        tmp_path,
        types={"timestamp": "DATETIME(6)"},
        quote=quote,
        literal=literal,
        schema=server.database,
        # Unlike SLEEP, this does not end when its client has gone.
        endless="SELECT BENCHMARK(100000000000, SHA2('a', 256)) AS n",
        running=lambda: server.query(sleeping)[0][0],
    )

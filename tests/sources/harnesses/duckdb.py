import duckdb

from tests.sources.harness import Harness, standard_literal


def literal(value):
    return f"from_hex('{value.hex()}')" if isinstance(value, bytes) else standard_literal(value)


def harness(request, tmp_path):
    path = tmp_path / "it's a shop.duckdb"

    def execute(sql):
        with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as connection:
            connection.execute(sql)

    execute("SELECT 1")
    return Harness(
        {"type": "duckdb", "path": path.name},
        execute,
        tmp_path,
        types={"binary": "BLOB"},
        literal=literal,
        schema="main",
        endless="SELECT range AS n FROM range(1000000000000000) WHERE hash(range) = 1",
    )

"""What the PostgreSQL source and target share."""

import sys

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pytest
from psycopg.conninfo import conninfo_to_dict

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.network.postgres import conninfo, result_of
from loadbook.spec.connections import PostgresConnection


class Plain:
    reveal = staticmethod(str)


def address(folder, **fields):
    connection = PostgresConnection.model_construct(**{"host": "127.0.0.1"} | fields)
    return conninfo(connection, Access("db", folder, Plain()), application_name="ours")


def test_libpq_reads_every_value_as_it_was_given(tmp_path):
    odd = "it's \\ x='y' \\"
    options = {"connect_timeout": "3", "application_name": odd}
    read = conninfo_to_dict(address(tmp_path, database=odd, password=odd, options=options))
    assert read["dbname"] == read["password"] == read["application_name"] == odd
    assert (read["connect_timeout"], read["port"]) == ("3", "5432")
    assert "user" not in read


def test_an_option_must_be_one_keyword(tmp_path):
    with pytest.raises(LoadbookError, match="has the option 'ssl mode'"):
        address(tmp_path, database="d", options={"ssl mode": "require"})


def test_a_driver_without_its_private_reader_still_reads(postgres_server, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_manager._reader", None)
    admin = postgres_server.admin
    fields = {name: getattr(admin, name) for name in ("port", "database", "user", "password")}
    with (
        adbc_driver_postgresql.connect(address(tmp_path, **fields)) as database,
        adbc.AdbcConnection(database) as connection,
        adbc.AdbcStatement(connection) as statement,
    ):
        statement.set_sql_query("SELECT generate_series(1, 3) AS n")
        with result_of(statement) as reader:
            assert reader.read_all().to_pydict() == {"n": [1, 2, 3]}
        statement.set_sql_query("SELECT 1 / (3 - generate_series(1, 3))")
        with (
            pytest.raises((OSError, adbc.Error), match="division by zero"),
            result_of(statement) as reader,
        ):
            reader.read_all()

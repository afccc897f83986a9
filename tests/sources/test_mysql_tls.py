"""Rows are read from under the driver, so they must also arrive through its TLS."""

from contextlib import closing

import pytest
import trustme

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.source import Request
from tests import servers
from tests.servers.process import HOST
from tests.sources.harness import load_of


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    return folder


@pytest.fixture(scope="module")
def mariadb_server(certificates):
    """In place of the shared one, which has no TLS."""
    pem = certificates / "server.pem"
    with servers.mariadb_server(f"--ssl-cert={pem}", f"--ssl-key={pem}") as server:
        yield server


@pytest.fixture
def secured(my, certificates):
    options = {"ssl_ca": str(certificates / "ca.pem"), "ssl_verify_identity": "true"}
    return my.source(options=options)


def test_short_and_long_rows_arrive_whole(my, secured):
    lengths = [0, 250, 251, 16_384, 65_536, 9_000_000, 1]
    my.create("n", {"id": "int", "size": "int"}, list(enumerate(lengths)))
    my.execute("CREATE VIEW things AS SELECT id, REPEAT('a', size) a, REPEAT('b', size) b FROM n")
    expected = [(number, "a" * size, "b" * size) for number, size in enumerate(lengths)]
    same = sorted(my.read("things", source=secured).rows) == expected
    assert same


def test_a_connection_that_ends_in_mid_read_is_no_short_result(my, mariadb, secured):
    my.create("n", {"id": "int"}, [(n,) for n in range(100)])
    my.execute("CREATE VIEW endless AS SELECT REPEAT('x', 9000) AS v FROM n, n a, n b, n c")
    load = load_of("endless")
    with (
        secured.plan(load, secured.describe(load), Request(("v",)), Cancel()) as reading,
        closing(secured.read(reading.slices[0], Cancel())) as chunks,
    ):
        next(chunks)
        ((session,),) = mariadb.query(
            "SELECT id FROM information_schema.processlist"
            " WHERE id <> CONNECTION_ID() AND info LIKE '%endless%'"
        )
        mariadb.execute(f"KILL CONNECTION {session}")
        with pytest.raises(PassingError):
            sum(1 for _ in chunks)


def test_another_authoritys_certificate_is_refused(my, certificates):
    with pytest.raises(LoadbookError, match="Check ssl_ca"):
        my.source(options={"ssl_ca": str(certificates / "other.pem")}).discover()


def test_the_host_name_is_checked_against_the_systems_authorities_too(
    my, certificates, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    options = {"ssl_verify_identity": "true"}
    assert my.source(options=options).discover() == []
    with pytest.raises(LoadbookError, match="Hostname mismatch"):
        my.source(options=options, host="localhost").discover()

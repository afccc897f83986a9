"""A lake's files, on a disk, MinIO and Azurite."""

import base64
import errno
import hmac
import os
import pickle
import random
import socket
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import TableNotFoundError
from pydantic import ValidationError

from loadbook.errors import LoadbookError, PassingError
from loadbook.spec.connections import DeltaConnection
from loadbook.storage.folders import table_folder
from loadbook.targets.delta.storage import lake_address, locate
from tests.targets.bench import access_in, numbers
from tests.targets.places import open_place
from tests.targets.stand_in import CLIENT_SECRET, TOKEN, stand_in

CLOUDS = ["minio", "azurite"]
ADLS = "abfss://box@acct.dfs.core.windows.net/lake"
ONELAKE = "abfss://ws@onelake.dfs.fabric.microsoft.com/raw.Lakehouse/Tables"
KEY = {"type": "key", "key": {"secret": "K"}}


def lake_at(fields, folder):
    return locate(DeltaConnection(**fields), access_in(folder))


@pytest.fixture(params=["delta", *CLOUDS])
def lake(request, tmp_path):
    return lake_at(open_place(request.param, request).connection, tmp_path)


def open_log(lake):
    return DeltaTable(lake.uri("t"), storage_options=lake.options())


def faults(lake):
    """As explained for a data file, and for the log."""
    for use in (lambda: lake.write("t/a", b"x"), lambda: open_log(lake)):
        with pytest.raises(Exception) as raised:  # noqa: PT011 - explain must cope with any
            use()
        explained = lake.explain(raised.value)
        assert explained, repr(raised.value)
        yield explained


def test_files_are_written_listed_read_and_deleted(lake):
    names = ["t/a b#?.json", "t/empty", "t/p=é%20x/+&.parquet", "t2/other"]
    for name in names:
        lake.write(name, b"first")
        lake.write(name, b"" if "empty" in name else name.encode())
    assert lake.list("t") == names[:2]
    assert lake.list("t", recursive=True) == names[:3]
    assert lake.list("", recursive=True) == names
    assert (lake.read(names[2]), lake.read("t/empty")) == (names[2].encode(), b"")
    assert (lake.size(names[0]), lake.size("t/empty")) == (len(names[0]), 0)
    lake.delete(names[2])
    lake.delete(names[2])
    assert (lake.read(names[2]), lake.size(names[2]), lake.list("none")) == (None, None, [])
    with pytest.raises(FileNotFoundError):
        lake.open_input(names[2])


def test_a_parquet_file_of_several_parts_goes_there_and_back(lake):
    rows = pa.table({"blob": [random.Random(n).randbytes(1 << 20) for n in range(18)]})
    with lake.open_output("t/deep/f.parquet") as sink:
        pq.write_table(rows, sink, row_group_size=2)
        written = sink.tell()
    assert lake.size("t/deep/f.parquet") == written
    with lake.open_input("t/deep/f.parquet") as source:
        assert pq.ParquetFile(source).read_row_group(8) == rows.slice(16)


def test_a_write_that_is_broken_off_leaves_no_file(lake):
    with pytest.raises(KeyError), lake.open_output("t/f") as sink:  # noqa: PT012
        sink.write(b"half")
        raise KeyError
    assert lake.list("t") == []


def test_deltalake_and_the_lake_agree_on_where_a_table_of_any_name_lies(lake):
    names = ["a b#c?d%e+é表:'\"", "50%25", "[a]^|\\\t", "_x005B_a]^|\\\t", "s.a/b", "s.a.b"]
    for name in names:
        folder = table_folder(name)
        for _ in range(2):
            uri = lake.uri(folder)
            write_deltalake(uri, numbers(1), mode="append", storage_options=lake.options())
        assert len(lake.list(f"{folder}/_delta_log")) == 2, name
        assert len(lake.list(folder)) == 2, name


def test_a_root_that_deltalake_cannot_use_is_refused(tmp_path):
    with pytest.raises(LoadbookError, match=r"because of its '\['"):
        open_log(lake_at({"path": "lake [old]"}, tmp_path))


def test_a_copy_holds_no_secret_and_works(lake):
    lake.write("a", b"x")
    frozen = pickle.dumps(lake)
    assert os.environ.get("LAKE_KEY", "no key").encode() not in frozen
    assert pickle.loads(frozen).read("a") == b"x"


def test_other_errors_are_not_explained(lake):
    with pytest.raises(TableNotFoundError) as raised:
        open_log(lake)
    assert lake.explain(raised.value) is lake.explain(ValueError("timed out")) is None


def test_faults_of_a_disk_are_explained(tmp_path):
    lake = lake_at({"path": "lake"}, tmp_path)
    (tmp_path / "lake").write_text("a file")
    with pytest.raises(OSError, match="lake") as raised:
        lake.write("t/a", b"x")
    assert "A file stands where a folder is needed" in str(lake.explain(raised.value))
    for full in (OSError(errno.ENOSPC, "x"), OSError("Generic error ↳ No space (os error 28)")):
        assert "The disk is full" in str(lake.explain(full))
    assert isinstance(lake.explain(OSError(errno.ESTALE, "x")), PassingError)


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_wrong_key_and_a_missing_bucket_are_told_apart(kind, request, tmp_path, monkeypatch):
    fields = open_place(kind, request).connection
    elsewhere = lake_at(fields | {"path": fields["path"].replace("test-", "none-")}, tmp_path)
    for fault in faults(elsewhere):
        assert (type(fault), "no such bucket" in str(fault)) == (LoadbookError, True), fault
    with pytest.raises(OSError, match=r"NoSuchBucket|ContainerNotFound"):
        elsewhere.read("t/a")
    wrong = base64.b64encode(b"another key").decode()
    monkeypatch.setenv("LAKE_KEY", wrong)
    for fault in faults(lake_at(fields, tmp_path)):
        assert (type(fault), "Check `auth`" in str(fault)) == (LoadbookError, True), fault
        assert wrong not in str(fault)


@pytest.mark.parametrize("path", ["s3://box", "az://box"])
def test_a_store_that_is_down_is_a_passing_error(path, tmp_path, monkeypatch):
    monkeypatch.setenv("K", "c2VjcmV0")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{ours.getsockname()[1]}"
        own = {"auth": KEY | {"key_id": "i"}} if "s3" in path else {"auth": KEY, "account": "a"}
        fields = {"path": path, "endpoint": endpoint, **own}
        assert [type(fault) for fault in faults(lake_at(fields, tmp_path))] == [PassingError] * 2


def test_a_shared_access_signature_lets_in_and_is_never_shown(azurite, tmp_path, monkeypatch):
    def signed_until(expiry):
        text = "\n".join(
            [azurite.account, "rwdlac", "b", "sco", "", expiry, "", "", "2019-12-12\n"]
        )
        digest = hmac.digest(base64.b64decode(azurite.key), text.encode(), "sha256")
        fields = {"sv": "2019-12-12", "ss": "b", "srt": "sco", "sp": "rwdlac", "se": expiry}
        monkeypatch.setenv("SAS", "?" + urlencode(fields | {"sig": base64.b64encode(digest)}))
        return lake_at(connection, tmp_path)

    connection = {
        "path": f"abfss://{azurite.container}@{azurite.account}.dfs.core.windows.net/lake",
        "endpoint": f"{azurite.endpoint}/{azurite.account}",
        "auth": {"type": "sas", "token": {"secret": "SAS"}},
    }
    lake = signed_until("2999-01-01T00:00:00Z")
    write_deltalake(lake.uri("t"), numbers(1), storage_options=lake.options())
    assert len(lake.list("t", recursive=True)) == 2
    for fault in faults(signed_until("2001-01-01T00:00:00Z")):
        assert "Check `auth`" in str(fault)
        assert "sig=" not in str(fault)


@pytest.fixture
def entra(monkeypatch):
    with stand_in() as server:
        # Should a client ever ignore its endpoint, it would reach no further than the stand-in.
        for scheme in ("http", "https"):
            monkeypatch.setenv(f"{scheme}_proxy", server.url)
            monkeypatch.setenv(f"{scheme.upper()}_PROXY", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("SP", CLIENT_SECRET)
        yield server


def principal(entra):
    ids = {"tenant_id": "tenant", "client_id": "app", "client_secret": {"secret": "SP"}}
    return {"type": "service_principal", "authority": entra.url, **ids}


@pytest.mark.parametrize(
    ("path", "file"), [(ADLS, "/box/lake/t/a"), (ONELAKE, "/ws/raw.Lakehouse/Tables/t/a")]
)
@pytest.mark.parametrize("way", ["service_principal", "managed_identity"])
def test_data_and_log_sign_in_alike(entra, tmp_path, path, file, way):
    if way == "service_principal":
        auth, asked_at = principal(entra), "/tenant/oauth2/v2.0/token"
        asked = {"client_id": "app", "scope": "https://storage.azure.com/.default"}
    else:
        auth = {"type": way, "client_id": "app", "identity_endpoint": f"{entra.url}/identity/token"}
        asked_at = "/identity/token"
        asked = {"client_id": "app", "resource": "https://storage.azure.com"}
    lake = lake_at({"path": path, "endpoint": entra.url, "auth": auth}, tmp_path)
    assert lake.is_onelake == (path == ONELAKE)
    lake.write("t/a", b"x")
    assert [where for where, _ in entra.requests] == [file]
    assert len(entra.sign_ins) == 1
    with pytest.raises(TableNotFoundError):
        open_log(lake)
    assert len(entra.sign_ins) > 1
    assert all(at == asked_at and sent.items() >= asked.items() for at, sent in entra.sign_ins)
    assert {header for _, header in entra.requests} == {f"Bearer {TOKEN}"}


def test_a_credential_in_the_environment_never_stands_in_for_auth(entra, tmp_path, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "c29tZW9uZSBlbHNlJ3M=")
    lake = lake_at({"path": ADLS, "endpoint": entra.url, "auth": principal(entra)}, tmp_path)
    with pytest.raises(LoadbookError, match="AZURE_STORAGE_ACCOUNT_KEY would be used"):
        open_log(lake)
    assert entra.requests == []


def test_a_key_is_never_sent_with_the_session_token_of_another(tmp_path, monkeypatch):
    auth = {"type": "key", "key_id": "ours", "key": {"secret": "LB_TEST_KEY"}}
    lake = lake_at({"path": "s3://bucket", "auth": auth}, tmp_path)
    monkeypatch.setenv("LB_TEST_KEY", "key")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ours")
    assert lake.options()["aws_access_key_id"] == "ours"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "theirs")
    with pytest.raises(LoadbookError, match="AWS_SESSION_TOKEN would be sent"):
        lake.options()


def test_a_deletion_on_onelake_names_the_lakehouse(entra, tmp_path):
    lake = lake_at({"path": ONELAKE, "endpoint": entra.url, "auth": principal(entra)}, tmp_path)
    with pytest.raises(OSError, match="bulk delete"):  # the stand-in takes no batches
        lake.delete("t/a")
    assert entra.requests == [("/ws/raw.Lakehouse", f"Bearer {TOKEN}")]


def test_a_wrong_client_secret_is_final_and_a_busy_store_is_not(entra, tmp_path, monkeypatch):
    fields = {"path": ONELAKE, "endpoint": entra.url, "auth": principal(entra)}
    entra.fails_with = 503
    lake = lake_at(fields, tmp_path)
    assert [type(fault) for fault in faults(lake)] == [PassingError] * 2
    with pytest.raises(OSError, match="503"), lake.open_output("t/f") as sink:
        pq.write_table(numbers(1), sink)
    monkeypatch.setenv("SP", "wrong~secret")
    for fault in faults(lake_at(fields, tmp_path)):
        assert (type(fault), "invalid_client" in str(fault)) == (LoadbookError, True)


def test_every_spelling_of_a_lake_has_one_address(tmp_path):
    spellings = [
        [{"path": "lake"}, {"path": "./x/../lake/"}, {"path": str(tmp_path / "lake")}],
        [{"path": "s3://box/a b"}, {"path": "s3a://box//a%20b/", "region": "eu-west-1"}],
        [{"path": "s3://box/a b", "endpoint": "http://127.0.0.1:1"}],
        [
            {"path": ADLS},
            {"path": "abfs://box@ACCT.blob.core.windows.net/lake/"},
            {"path": "az://box/lake", "account": "acct"},
        ],
        [{"path": "az://box/lake", "account": "other"}],
        [{"path": ONELAKE}, {"path": "az://ws/raw.Lakehouse/Tables", "account": "onelake"}],
    ]
    found = [
        {lake_address(DeltaConnection(**fields), access_in(tmp_path)) for fields in group}
        for group in spellings
    ]
    assert [len(addresses) for addresses in found] == [1] * len(spellings)
    assert len(set().union(*found)) == len(spellings)


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"path": "gs://box/lake"}, "Write a folder, s3://"),
        ({"path": "az://box/lake"}, "with `account`"),
        ({"path": "s3://id:key@box/lake"}, "holds no credentials"),
        ({"path": "s3://box/../lake"}, "in full"),
        ({"path": "s3://box", "auth": KEY}, "key_id: ID"),
        ({"path": "s3://box", "endpoint": "localhost:9000"}, "http://HOST:PORT"),
        ({"path": ONELAKE, "auth": KEY}, "OneLake has no keys"),
        ({"path": ONELAKE.replace("ws@", "my ws@")}, "by their ids"),
        ({"path": ADLS, "auth": {"type": "key", "key": "literal"}}, "auth.key.key"),
    ],
)
def test_a_connection_that_cannot_work_is_refused_with_the_fix(fields, fix):
    with pytest.raises(ValidationError, match=fix):
        DeltaConnection(**fields)

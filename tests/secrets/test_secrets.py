import base64
import html
import json
import pickle
import re
import string
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from loadbook.errors import LoadbookError
from loadbook.secrets import open_secrets
from loadbook.spec.project import SecretStore
from loadbook.spec.stores import FilesStore
from loadbook.spec.values import Secret

PW = Secret(secret="LB_TEST_PW")


@pytest.fixture
def secrets(tmp_path):
    return open_secrets(SecretStore(), tmp_path)


@pytest.fixture
def revealed(secrets, monkeypatch):
    def reveal(*values):
        for value in values:
            monkeypatch.setenv(PW.secret, value)
            assert secrets.reveal(PW) == value
        return secrets

    return reveal


def test_a_variable_comes_before_the_file(secrets, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("LB_TEST_PW=from-file\n")
    assert secrets.reveal(PW) == "from-file"
    monkeypatch.setenv(PW.secret, "from-variable")
    assert pickle.loads(pickle.dumps(secrets)).reveal(PW) == "from-variable"
    assert secrets.redact(secrets.reveal("plain text")) == "plain text"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line", ["LB_TEST_PW=%s", "export LB_TEST_PW = '%s'  # ours"])
def test_the_file_is_read_as_typed(secrets, tmp_path, encoding, line):
    (tmp_path / ".env").write_bytes((line % "pä$$${HOME}#1" + "\r\n").encode(encoding))
    assert secrets.reveal(PW) == "pä$$${HOME}#1"


def test_a_missing_secret_names_the_fix_and_no_value(secrets, tmp_path):
    (tmp_path / ".env").write_text('LB_TEST_PWD=hunter2\n\nLB_TEST_PW="hunter3\n')
    with pytest.raises(LoadbookError, match=r"PW is not set.*mean LB_TEST_PWD.*Line 3") as raised:
        secrets.reveal(PW)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        lambda text: quote(text, safe="").lower(),
        lambda text: text.replace("@", "%40"),
        lambda text: repr(text)[1:-1],
        lambda text: json.dumps(text)[1:-1],
        lambda text: text.replace("'", "''"),
    ],
)
def test_every_spelling_is_redacted(revealed, spell):
    value = "p@ss/wö rd'\"\\%"
    assert revealed(value).redact(f"<{spell(value)}>") == "<***>"


@pytest.mark.parametrize(
    "spell",
    [
        html.escape,
        lambda text: html.escape(text, quote=False),
        lambda text: text.encode().hex(),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
        lambda text: base64.encodebytes(text.encode()).decode().strip(),
        lambda text: textwrap.fill(text, 7, subsequent_indent="  "),
        lambda text: f"{text[:5]}\x1b[31m{text[5:]}",
    ],
)
def test_an_encoded_or_wrapped_secret_is_redacted(revealed, spell):
    value = "<p&ss'\"wö rd>???~~~" + string.ascii_letters
    assert revealed(value).redact(f"[{spell(value)}]") == "[***]"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_in_a_basic_header_is_redacted(revealed, user):
    header = base64.b64encode(f"{user}:correct-horse".encode()).decode()
    assert re.fullmatch(r"\w{3,6}\*\*\*\w?=*", revealed("correct-horse").redact(header))


def test_each_line_of_a_key_is_redacted_alone_also_from_a_key_file(revealed):
    key = "AAAAB3NzaC1yc2EA\nZZZZB3NzaC1yc2EA\n"
    for value in (key, json.dumps({"type": "service_account", "private_key": key})):
        shown = revealed(value).redact(f"service_account {key.splitlines()}")
        assert shown == "service_account ['***', '***']"


def test_the_password_inside_a_secret_url_is_redacted_alone(revealed):
    assert revealed("mysql://u:hun%40ter@db/d").redact("bad hun@ter for u") == "bad *** for u"


def test_overlapping_secrets_leave_no_part(revealed):
    assert revealed("abcd", "abcdef", "efgh").redact("1 abcdefgh 2 abcd") == "1 *** 2 ***"


def test_short_and_empty_secrets_leave_messages_readable(revealed):
    assert revealed("", "a").redact("password 'a' was bad") == "password '***' was bad"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_replaced_line_leaves_the_rest_of_the_file_and_its_rights(secrets, tmp_path, encoding):
    file, new = tmp_path / ".env", "it's \\n ${NEW} #1"
    file.write_text(f"export {PW.secret} = old\r\n\r\n# é\r\nOTHER='a b'", encoding)
    file.chmod(0o640)
    assert secrets.replace(PW, new)
    assert secrets.redact(new) == "***"
    assert open_secrets(SecretStore(), tmp_path).reveal(PW) == new
    text = file.read_text("utf-8")
    assert text.startswith("export ")
    assert text.endswith("'\n\n# é\nOTHER='a b'")
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_file_can_be_replaced_but_a_variable_cannot(secrets, tmp_path, monkeypatch):
    monkeypatch.setenv(PW.secret, "old")
    assert not secrets.replace(PW, "new")
    files = open_secrets(FilesStore(type="files", path="keys"), tmp_path)
    assert not files.replace(PW, "new")
    (tmp_path / "keys").mkdir()
    assert files.replace(PW, "new")
    assert files.reveal(PW) == "new"

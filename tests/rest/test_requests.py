"""Signing in, retries, limits, and what may be said about a failure."""

import base64
import gzip
import logging
import socket
import threading
import time
from contextlib import closing
from email.utils import formatdate
from itertools import count

import httpx
import pytest

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.network import wire
from tests.rest.server import Reply, by_offset, serving
from tests.servers.mail import certified

SECRET = "s3cr3t/+=value"
NAME = {"secret": "API_SECRET"}
ROWS = [{"id": n, "at": f"2024-01-01T00:{n:02}:00Z"} for n in range(60)]
PAGED = {"path": "t", "paging": {"type": "offset", "size": 1, "total": "total"}}
BASIC = base64.b64encode(f"C||U:{SECRET}".encode()).decode()
AUTHS = {
    "basic": {"type": "basic", "user": "C||U", "password": NAME},
    "bearer": {"type": "bearer", "token": NAME},
    "header": {"type": "api_key", "key": NAME},
    "param": {"type": "api_key", "key": NAME, "param": "key"},
}


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("API_SECRET", SECRET)


@pytest.mark.parametrize("kind", AUTHS)
def test_credentials_go_with_every_page_and_into_no_message(site, api, kind, caplog):
    def answer(request):
        given = [
            *map(request.headers.get, ("Authorization", "X-API-Key")),
            request.query.get("key"),
        ]
        assert {f"Basic {BASIC}", f"Bearer {SECRET}", SECRET} & set(given)
        if "p" not in request.query:
            return {"items": ROWS, "next": "t?p=2"}
        return Reply({"echo": [request.target, *given]}, 403)

    caplog.set_level(logging.DEBUG)
    api.answer, site.connection = answer, {"auth": AUTHS[kind]}
    assert "403 Forbidden" in site.declare({"path": "t", "paging": "link"}).fails()
    kept = b"".join(file.read_bytes() for file in site.cli.path.glob(".loadbook/control.db*"))
    for text in (site.said.text, caplog.text, kept.decode("latin-1")):
        assert "s3cr3t" not in text
        assert BASIC not in text


def test_a_secret_that_cannot_be_a_header_is_not_quoted(site, monkeypatch):
    monkeypatch.setenv("API_SECRET", "s3cr3t\nvalue")
    site.connection = {"headers": {"X-Tenant": NAME}}
    error = site.declare().fails()
    assert "line break" in error
    assert "s3cr3t" not in error


def test_a_load_with_masks_quotes_no_error_body(site, api):
    api.answer = lambda request: Reply({"bad row": "ann@example.com"}, 422)
    assert "ann@" not in site.declare(mask={"email": "null"}).fails()


@pytest.mark.parametrize("way", ["redirect", "next link"])
def test_nothing_follows_a_link_to_another_host(site, api, way):
    with serving(lambda request: ROWS) as other:
        moved = Reply(status=302, headers={"Location": f"{other.url}/t"})
        api.answer = lambda r: moved if way == "redirect" else {"items": ROWS, "next": other.url}
        site.connection = {"auth": AUTHS["header"]}
        assert (
            f"{way} leads to another host" in site.declare({"path": "t", "paging": "link"}).fails()
        )
        assert other.requests == []


def test_redirects_on_the_host_are_followed_but_not_in_circles(site, api):
    api.answer = lambda r: ROWS if r.path == "/new" else Reply(status=301, headers={"Location": to})
    to = "/new"
    assert site.declare().run()["requests"] == 2
    to = "/t"
    assert "circles" in site.fails()


def test_proxy_settings_and_netrc_are_not_used_for_this_machine(site, api, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    api.answer = lambda request: ROWS
    with serving() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, proxy.url if name.lower() == "http_proxy" else "")
        site.declare().run()
    assert (proxy.requests, api.requests[0].headers.get("Authorization")) == ([], None)


class Tokens:
    def __init__(self, pages, **granted):
        self.pages, self.granted, self.numbers, self.valid = pages, granted, count(1), None

    def __call__(self, request):
        if request.path == "/token":
            self.valid = f"token-{next(self.numbers)}"
            return {"access_token": self.valid, **self.granted}
        if request.headers["Authorization"] != f"Bearer {self.valid}":
            return Reply(status=401)
        return self.pages(request)


def oauth(site, **fields):
    auth = {"type": "oauth2", "token_url": f"{site.url}/token", "client_id": "me"}
    site.connection = {"auth": auth | (fields or {"client_secret": NAME})}


def test_a_token_that_ends_during_a_429_wait_is_renewed_before_the_retry(site, api):
    def pages(request):
        if api.sent("offset").count("1") == 1 and request.number("offset") == 1:
            api.answer.valid = None
            return Reply(status=429, headers={"Retry-After": "1"})
        return by_offset(ROWS[:2], request)

    api.answer = Tokens(pages, expires_in=1)
    oauth(site)
    entry = site.declare(PAGED).run()
    refused, retried = (r for r in api.requests if r.query.get("offset") == "1")
    assert retried.at - refused.at >= 1
    assert (entry["rows_written"], entry["retries"]) == (2, 1)
    assert entry["seconds_throttled"] > 0.5


def test_a_token_revoked_in_mid_read_is_refreshed(site, api):
    def pages(request):
        api.answer.valid = None
        return by_offset(ROWS[:3], request)

    api.answer = Tokens(pages, refresh_token="rotated")
    oauth(site, refresh_token=NAME)
    entry = site.declare(PAGED).run()
    sent = [request.form["refresh_token"] for request in api.requests if request.form]
    assert (entry["rows_written"], sent) == (3, [SECRET, "rotated", "rotated"])
    assert "new refresh token" in entry["warnings"][0]


def test_a_refresh_token_that_is_good_for_one_use_is_kept_for_the_next_run(site, api, monkeypatch):
    monkeypatch.delenv("API_SECRET")
    site.cli.write(".env", "API_SECRET=rotated-0\n")
    oauth(site, refresh_token=NAME)
    for number in (1, 2):
        api.answer = Tokens(lambda request: ROWS, refresh_token=f"rotated-{number}")
        assert not site.declare().run()["warnings"]
    sent = [request.form["refresh_token"] for request in api.requests if request.form]
    assert sent == ["rotated-0", "rotated-1"]


def test_a_plain_api_may_get_its_tokens_over_tls(site, api, monkeypatch, tmp_path):
    context, authority = certified(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    api.answer = Tokens(lambda request: ROWS)
    with serving(api.answer) as issuer:
        issuer.socket = context.wrap_socket(issuer.socket, server_side=True)
        oauth(site, client_secret=NAME, token_url=f"{issuer.url.replace('http', 'https')}/token")
        assert site.declare().run()["rows_written"] == 60


def test_a_connection_that_is_never_made_counts_as_unsent():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = httpx.URL(f"https://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(wire, "_CONNECT_SECONDS", 0.05)
            with closing(wire.Wire(url, 60)) as one, pytest.raises(wire.Unconnected):
                one.exchange(url, {}, Cancel())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("https_proxy", "ftp://a:s3cr3t@127.0.0.1"),
        ("no_proxy", "fd00::/8,[::1]"),
        ("SSL_CERT_FILE", __file__),
    ],
)
def test_a_variable_that_httpx_cannot_use_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(LoadbookError, match=name.upper()) as refusal:
        wire.Wire(httpx.URL("https://api.invalid"), 1)  # which sends nothing
    assert "s3cr3t" not in str(refusal.value)


def test_a_client_secret_goes_as_basic_where_the_form_is_refused(site, api):
    tokens = Tokens(lambda request: ROWS)
    refusal = Reply({"error": "invalid_client"}, 401)
    api.answer = lambda request: tokens(request) if "Authorization" in request.headers else refusal
    oauth(site)
    assert site.declare().run()["rows_written"] == 60
    api.answer = lambda request: refusal
    assert "got no token: `token_url` answered 401" in site.fails()


MISHAPS = {
    "429": Reply(status=429),
    "500": Reply(b"<html>Oops</html>", 500),
    "503": Reply(status=503, headers={"Retry-After": formatdate(0, usegmt=True)}),
    "hang up": None,
    "cut JSON": Reply(b'{"items": [{"id'),
    "cut gzip": Reply(gzip.compress(b"[]" * 99)[:-9], headers={"Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_on_page_40_of_60_retries_that_page(site, api, mishap):
    api.answer = lambda r: MISHAPS[mishap] if len(api.requests) in (40, 41) else by_offset(ROWS, r)
    entry = site.declare(PAGED).run()
    assert (entry["rows_written"], entry["requests"], entry["retries"]) == (60, 62, 2)
    assert api.sent("offset")[38:43] == ["38", "39", "39", "39", "40"]


@pytest.mark.parametrize("mishap", ["429", "500"])
def test_when_retries_run_out_nothing_is_committed(site, api, mishap):
    api.answer = lambda request: by_offset(ROWS[:2], request)
    site.declare(PAGED, pattern="incremental_by_watermark", keys="id", watermark="at").run()
    api.answer = lambda r: MISHAPS[mishap] if r.number("offset") == 4 else by_offset(ROWS, r)
    entry = site.run(1)
    assert f"the last with {mishap}" in entry["error"]
    assert (site.rows("id"), entry["rows_pulled"]) == ([0, 1], 4)
    api.answer = lambda request: by_offset(ROWS[:3], request)
    assert site.run()["watermark_from"] == "2024-01-01T00:01:00+00:00"


def test_a_wait_of_hours_is_not_sat_out(site, api):
    api.answer = lambda request: Reply(status=429, headers={"Retry-After": "7200"})
    assert "wait of 7,200s" in site.declare().fails()


def test_a_jobs_timeout_ends_a_request_that_hangs(site, api):
    released = threading.Event()
    api.answer = lambda request: released.wait(60) and None
    assert "timeout" in site.declare(timeout="1s").fails().lower()
    assert api.at_once == 1
    released.set()


def test_a_slow_answer_is_asked_for_again(site, api):
    api.answer = lambda request: (len(api.requests) == 1 and time.sleep(3)) or ROWS
    site.connection = {"request_timeout": "1s"}
    assert site.declare().run()["retries"] >= 1


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(b"[" + b" " * 2**21 + b"]"), "larger than 1 MB"),
        (Reply(gzip.compress(b" " * 2**24), headers={"Content-Encoding": "gzip"}), "larger than"),
        (Reply(b"[" * 50_000), "nested more than 200"),
        (Reply(b"<html>Sign in</html>", headers={"Content-Type": "text/html"}), "text/html, not"),
        (Reply(b'["\xff\xfe\xfd"]'), "not text"),
        (Reply(b"\x1b[31mno\x00", 404), "404 Not Found ([31mno). Check the endpoint's `path`"),
    ],
    ids=["size", "decompression", "nesting", "html", "bytes", "not found"],
)
def test_what_cannot_be_read_is_refused_at_once(site, api, monkeypatch, reply, words):
    monkeypatch.setattr("loadbook.network.wire.MAX_RESPONSE_BYTES", 2**20)
    api.answer = lambda request: reply
    assert words in site.declare().fails()
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress('[{"v": "Å"}]'.encode()), {"Content-Encoding": "gzip"}),
        ('[{"v": "Å"}]'.encode("utf-8-sig"), {}),
        ('[{"v": "Å"}]'.encode("latin-1"), {"Content-Type": "text/json; charset=ISO-8859-1"}),
    ],
    ids=["gzip", "bom", "latin-1"],
)
def test_usual_encodings_are_read(site, api, body, headers):
    api.answer = lambda request: Reply(body, headers=headers)
    site.declare().run()
    assert site.rows("v") == ["Å"]


def test_a_token_inside_a_secret_header_is_not_quoted(site, api, monkeypatch):
    monkeypatch.setenv("API_SECRET", "Token s3cr3t")
    api.answer = lambda request: Reply(f"unknown: {request.headers['Authorization'][6:]}", 401)
    site.connection = {"headers": {"Authorization": NAME}}
    assert "unknown: ***" in site.declare().fails()


def ten_endpoints(site):
    site.connection["max_parallel"] = 1
    site.declare(others={f"u{n}": {"endpoint": f"u{n}"} for n in range(9)}).run(1)
    return [job["status"] for job in site.log()]


@pytest.mark.parametrize("by_token", [False, True])
def test_a_refused_sign_in_is_not_tried_for_every_endpoint(site, api, by_token):
    asked = []
    api.answer = lambda request: asked.append(request.path) or Reply(status=401)
    if by_token:
        oauth(site)
    assert ten_endpoints(site) == ["failed"] * 10
    assert len(asked) <= 4, asked  # a token is asked for in two ways, by a glance too


def test_a_401_for_some_endpoints_does_not_stop_the_others(site, api):
    shut = ("/t", "/u0", "/u2", "/u3", "/u4")
    api.answer = lambda request: Reply(status=401) if request.path in shut else ROWS
    assert ten_endpoints(site).count("succeeded") == 5

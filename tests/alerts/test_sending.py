"""One message to one real mail server or webhook receiver."""

import json
import smtplib
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from apprise.plugins.slack import NotifySlack

from loadbook.alerts.layout import as_text
from loadbook.alerts.sending import send
from loadbook.model.access import Access
from loadbook.model.alert import Finding, Message
from loadbook.secrets import open_secrets
from loadbook.spec.alerts import ALERT_TYPES, Alert
from loadbook.spec.stores import SecretStore
from tests.rest.server import Reply, serving
from tests.servers.mail import PASSWORD, USER, certified

ODD = "<b>bold</b> <!channel> <at>ann</at> [x](y) & \x1b[2J\r\n.\r\nnaïve \ud800"
RESUME = "loadbook run big_night --resume --project '/a b'"
MESSAGE = Message(
    subject="[shop/dev] 1 failed",
    outcome="failed",
    lines=("Run 1.",),
    findings=(Finding("raw_orders", "failed", ODD, "Ann", 'https://example.com/run?a="1"'),),
    commands={"To resume": RESUME},
    about={"rule": "on_call", "host": "here", "noticed_at": "now"},
)
KEY = "k3y0fTheH00k"


@pytest.fixture
def sent(tmp_path):
    access = Access("out", tmp_path, open_secrets(SecretStore(), tmp_path))

    def sending(connection, message=MESSAGE, served=(), **rule):
        carrier = ALERT_TYPES[connection["type"]](**connection)
        rule = Alert(name="on_call", via="out", **{"to": "ops@example.com"} | rule)
        return send(message, rule, carrier, access, served)

    return sending


@pytest.fixture
def posted(sent, monkeypatch):
    def posting(kind, url):
        monkeypatch.setenv("HOOK", url)
        return sent({"type": kind, "url": {"secret": "HOOK"}})

    return posting


def test_copies_are_seen_and_blind_copies_are_not(mail, sent):
    to = ["Ops, Night <ops@example.com>", "ann@bücher.example"]
    done = sent(
        mail.connection, to=to, cc="cc@example.com", bcc=["blind@example.com", "cc@example.com"]
    )
    [got] = mail.mails
    everyone = [
        "ops@example.com",
        "ann@xn--bcher-kva.example",
        "cc@example.com",
        "blind@example.com",
    ]
    assert (done.error, got.recipients) == (None, everyone)
    assert got.message["To"].addresses[0].display_name == "Ops, Night"
    assert got.message["Cc"] == "cc@example.com"
    assert b"blind@example.com" not in got.raw


def test_a_plain_mail_arrives_as_it_was_written(mail, sent):
    plain = replace(MESSAGE, subject="word " * 30 + "end", lines=("From here", "."), findings=())
    sent(mail.connection, plain)
    raw = mail.mails[0].raw.decode().replace("\r\n", "\n")
    assert f"Subject: {plain.subject}\n" in raw
    assert as_text(plain, 100) in raw


@pytest.mark.parametrize(
    "subject", ["é\r\nBcc: x@example.com", "=?utf-8?q?a=0D=0ABcc:_x@example.com?=", "ü" * 5000]
)
def test_users_text_stays_text_in_a_mail(mail, sent, subject):
    assert not sent(mail.connection, replace(MESSAGE, subject=subject)).error
    [got] = mail.mails
    assert "Bcc" not in got.message
    assert got.subject[0] == subject[0]
    assert "\n" not in got.subject
    assert got.raw.isascii()
    assert "& \\x1b[2J\n    .\n    naïve \\ud800" in got.body()
    assert RESUME in got.body()
    assert "&lt;b&gt;bold&lt;/b&gt;" in got.body("html")
    assert 'href="https://example.com/run?a=&quot;1&quot;"' in got.body("html")


def test_a_thousand_failures_stay_short_and_keep_the_command():
    alike = [Finding(f"a{n}", "failed", "The server is down.") for n in range(500)]
    apart = [Finding(f"b{n}", "failed", f"There is no table b{n}.") for n in range(500)]
    text = as_text(replace(MESSAGE, findings=(*alike, *apart)), 2000)
    assert text.count("The server is down.") == 1
    assert "a49 and 450 more" in text
    assert f"And {500 - text.count('no table')} more" in text
    assert len(text) < 4000
    assert RESUME in text


@pytest.mark.parametrize(("reply", "final"), [("550 No such user", True), ("451 Later", False)])
def test_a_refused_recipient_costs_the_others_nothing(mail, sent, reply, final):
    mail.refusals["gone@example.com"] = reply
    to = ["ops@example.com", "gone@example.com"]
    done = sent(mail.connection, to=to)
    assert (done.accepted, done.final) == (("ops@example.com",), final)
    assert f"gone@example.com: {reply}" in done.error
    mail.refusals.clear()
    assert not sent(mail.connection, to=to, served=done.accepted).error
    assert [got.recipients for got in mail.mails] == [[one] for one in to]


def test_a_message_that_nobody_has_is_never_given_up(mail, sent):
    mail.refusals["ops@example.com"] = "550 Relaying denied"
    assert not sent(mail.connection).final


@pytest.mark.parametrize("utf8", [True, False])
def test_an_address_beyond_ascii(mail, sent, utf8):
    mail.start(enable_SMTPUTF8=utf8)
    done = sent(mail.connection, to=["ops@example.com", "zoë@example.com"])
    assert mail.mails[0].recipients == ["ops@example.com", *["zoë@example.com"] * utf8]
    assert bool(done.error) != utf8


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tls", ["starttls", "ssl"])
def test_a_password_goes_only_to_a_verified_server(mail, sent, tmp_path, monkeypatch, tls):
    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    plain = mail.connection | {"user": USER, "password": {"secret": "MAIL_PASSWORD"}}
    assert "STARTTLS extension not supported" in sent(plain).error
    untrusting = plain | {"tls": tls}
    trusting = untrusting | {"ca_file": "ca.pem"}
    mail.start_secured(tls, certified(tmp_path, "other.example.com")[0])
    assert "not trusted (IP address mismatch" in sent(trusting).error
    mail.start_secured(tls, certified(tmp_path)[0])
    assert "`ca_file`" in sent(untrusting).error
    assert "Name a PEM file" in sent(trusting | {"ca_file": "absent.pem"}).error
    assert not mail.mails
    assert not sent(trusting).error
    monkeypatch.setenv("MAIL_PASSWORD", "mistyped")
    assert "refused to sign us in (535)" in sent(trusting).error
    assert len(mail.mails) == 1


@contextmanager
def trickling():
    """A server that is never silent long enough for a socket's timeout, and never finishes."""
    over = threading.Event()

    def serve():
        with suppress(OSError), listener.accept()[0] as peer:
            while not over.wait(0.05):
                peer.send(b"2")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        over.set()


@pytest.mark.parametrize("kind", ["smtp", "webhook"])
def test_a_server_that_never_finishes_is_given_up(sent, monkeypatch, kind):
    with trickling() as port:
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{port}/")
        smtp = {"host": "127.0.0.1", "port": port, "sender": "a@example.com"}
        where = smtp if kind == "smtp" else {"url": {"secret": "HOOK"}}
        done = sent({"type": kind, "request_timeout": "1s", **where})
    assert "within its `request_timeout` (1s)" in done.error
    assert done.carrier_down


@pytest.fixture
def receiver():
    with serving(lambda _: Reply(b"ok")) as server:
        yield server


def payload(receiver):
    [request] = receiver.requests
    return json.loads(request.body)


def test_a_webhook_gets_words_and_facts_at_its_exact_url(receiver, posted):
    target = f"/hooks/a%2Fb?sig={KEY}%3D&empty="
    assert not posted("webhook", receiver.url.replace("//", "//bo:p%40ss@") + target).error
    got = payload(receiver)
    assert receiver.requests[0].target == target
    assert receiver.requests[0].headers["Authorization"] == "Basic Ym86cEBzcw=="
    assert (got["title"], got["type"]) == (MESSAGE.subject, "failure")
    assert RESUME in got["message"]
    assert (got["loadbook"]["resume"], got["loadbook"]["id"]) == (RESUME, MESSAGE.id)
    assert got["loadbook"]["jobs"][0]["reason"] == ODD


def test_a_webhook_may_be_any_url_of_apprise(receiver, posted):
    assert not posted("webhook", receiver.url.replace("http", "json") + "/?+X-Key=abc").error
    assert receiver.requests[0].headers["X-Key"] == "abc"


def test_slack_gets_no_mention_from_an_error(receiver, posted, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"{receiver.url}/services")
    assert not posted("slack", f"https://hooks.slack.com/services/T0A/B0B/{KEY}").error
    assert receiver.requests[0].path == f"/services/T0A/B0B/{KEY}"
    [card] = payload(receiver)["attachments"]
    assert "&lt;!channel&gt;" in card["text"]
    assert RESUME in card["text"]


def test_a_look_alike_of_slack_gets_text(receiver, posted):
    assert not posted("slack", f"{receiver.url}/hooks/{KEY}").error
    assert "&lt;!channel&gt;" in payload(receiver)["text"]


def test_teams_gets_a_card_without_mentions_or_markup(receiver, posted, tmp_path, monkeypatch):
    context, authority = certified(tmp_path)
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    url = receiver.url.replace("http", "workflows") + f"/flow1/{KEY}"
    assert posted("teams", url).carrier_down  # its certificate is not trusted yet
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
    assert not posted("teams", url).error
    assert receiver.requests[0].query["sig"] == KEY
    card = payload(receiver)["attachments"][0]["content"]
    assert "entities" not in card["msteams"]
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
    assert f"To resume:\n    {RESUME}" in [block["inlines"][0]["text"] for block in card["body"]]


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_hooks_refusal_is_told_without_its_url(receiver, posted, status, capfd):
    receiver.answer = lambda request: Reply(request.path.encode(), status, {"Location": "/in"})
    error = posted("webhook", f"{receiver.url}/{KEY}").error
    assert str(status) in error
    assert KEY not in error
    assert len(receiver.requests) == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "url", ["", KEY, f"https:///{KEY}", f"slack://{KEY}", f"json://127.0.0.1:1/{KEY}"]
)
def test_a_secret_that_is_no_such_url(posted, url):
    error = posted("slack", url).error
    assert "HOOK does not hold a slack URL" in error
    assert KEY not in error


@pytest.mark.parametrize("why", ["表がありません" * 40, "x"])
def test_a_card_fits_teams_in_any_script(receiver, sent, tmp_path, monkeypatch, why):
    context, authority = certified(tmp_path)
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
    monkeypatch.setenv("HOOK", receiver.url.replace("http", "workflows") + f"/flow1/{KEY}")
    findings = tuple(Finding(f"j{n}", "failed", f"{why}{n}") for n in range(900))
    hook = {"type": "teams", "url": {"secret": "HOOK"}}
    assert not sent(hook, replace(MESSAGE, findings=findings)).error
    assert 10_000 < len(receiver.requests[0].body) < 28_000


@pytest.mark.parametrize(
    ("host", "said"), [("etl.example.com", "etl.example.com"), ("büro-pc", "[127.0.0.1]")]
)
def test_the_greeting_is_a_full_name_or_an_address(mail, sent, monkeypatch, host, said):
    greetings, ehlo = [], smtplib.SMTP.ehlo
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    monkeypatch.setattr(
        smtplib.SMTP, "ehlo", lambda smtp: greetings.append(smtp.local_hostname) or ehlo(smtp)
    )
    assert not sent(mail.connection).error
    assert greetings == [said]

"""Send a message by SMTP."""

import re
import smtplib
import socket
import ssl
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP, SMTPUTF8
from email.utils import formatdate

from loadbook.alerts.layout import as_html, as_text, one_line
from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.alert import Delivery, Message
from loadbook.model.cancel import Cancel
from loadbook.spec.alerts import Alert, SmtpConnection, name_and_address

_ROOM = 100_000
_LONGEST_SUBJECT = 200
_LONGEST_LINE = 998  # that SMTP allows
_PORTS = {"none": 25, "starttls": 587, "ssl": 465}
_IMPORTANCE = {"failed": "high", "succeeded": "low"}

Refused = Mapping[str, tuple[int, bytes]]


def send_mail(
    message: Message,
    rule: Alert,
    server: SmtpConnection,
    access: Access,
    served: Collection[str],
    give_up: Cancel,
) -> Delivery:
    """To each of the rule's recipients but those that an earlier try `served`."""
    everyone = dict.fromkeys(_address(one).addr_spec for one in (*rule.to, *rule.cc, *rule.bcc))
    if not (owed := [address for address in everyone if address not in served]):
        return Delivery()
    port = server.port or _PORTS[server.encryption]
    where = f"The mail server {server.host}:{port}"
    mail = _mail(message, rule, server)
    try:
        with closing(_connect(server, port, access)) as smtp, give_up.ends(lambda: _hang_up(smtp)):
            _sign_in(smtp, server, access)
            refused = _hand_over(smtp, mail, _address(server.sender).addr_spec, owed)
            with suppress(OSError):  # the server has the message, so its answer is not awaited
                smtp.putcmd("quit")
    except smtplib.SMTPRecipientsRefused as error:
        return _after_refusals(where, error.recipients, (), served)
    except smtplib.SMTPDataError as error:
        return Delivery(
            f"{where} refused the message: {_reply(error.smtp_code, error.smtp_error)}."
        )
    except (OSError, UnicodeError) as error:
        return Delivery(f"{where} {_explained(error)}", carrier_down=True)
    accepted = tuple(address for address in owed if address not in refused)
    return (
        _after_refusals(where, refused, accepted, served) if refused else Delivery(None, accepted)
    )


def _address(typed: str) -> Address:
    name, address = name_and_address(typed)
    user, _, domain = address.partition("@")
    with suppress(UnicodeError):
        domain = domain.encode("idna").decode()
    return Address(_literal(name), user, domain)


def _literal(text: str) -> str:
    """In a header, `=?` opens an encoded word, which could decode to a line break."""
    return one_line(text).replace("=?", "= ?")


def _mail(message: Message, rule: Alert, server: SmtpConnection) -> EmailMessage:
    subject = _literal(message.subject)[:_LONGEST_SUBJECT]
    text, html = as_text(message, _ROOM), as_html(message, _ROOM)
    # Plain ASCII goes unencoded and unfolded, so that a ticket system's filter can match it.
    lines = [subject, server.sender, *rule.to, *rule.cc, *text.split("\n"), *html.split("\n")]
    is_plain = all(line.isascii() and len(line) <= _LONGEST_LINE for line in lines)
    width = _LONGEST_LINE if is_plain else SMTP.max_line_length
    mail = EmailMessage(SMTP.clone(cte_type="7bit", max_line_length=width))
    sender = _address(server.sender)
    mail["From"] = sender
    for header, addresses in (("To", rule.to), ("Cc", rule.cc)):
        if addresses:
            mail[header] = [_address(one) for one in addresses]
    mail["Subject"] = subject
    mail["Date"] = formatdate(usegmt=True)
    mail["Message-ID"] = f"<{message.id}@{sender.domain}>"
    mail["Auto-Submitted"] = "auto-generated"  # no out-of-office replies
    mail["Importance"] = _IMPORTANCE.get(message.outcome, "normal")
    mail.set_content(text)
    mail.add_alternative(html, subtype="html")
    return mail


def _trust(server: SmtpConnection, access: Access) -> ssl.SSLContext:
    try:
        file = access.path(server.ca_file) if server.ca_file else None
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise LoadbookError(
            f"`ca_file` ({server.ca_file}) cannot be used: {error.strerror}. Name a PEM file."
        ) from None


def _connect(server: SmtpConnection, port: int, access: Access) -> smtplib.SMTP:
    # Left to itself, smtplib asks the name server who we are, which can take many seconds.
    name, seconds = socket.gethostname(), server.request_timeout.total_seconds()
    smtp: smtplib.SMTP
    if server.encryption == "ssl":
        trust = _trust(server, access)
        smtp = smtplib.SMTP_SSL(server.host, port, name, timeout=seconds, context=trust)
    else:
        smtp = smtplib.SMTP(server.host, port, name, timeout=seconds)
    if smtp.sock and not re.fullmatch(r"[\w-]+(\.[\w-]+)+", name, re.ASCII):
        # SMTP asks for a full name or else an address, and strict servers refuse a bare name.
        address = smtp.sock.getsockname()[0].partition("%")[0]
        smtp.local_hostname = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
    return smtp


def _hang_up(smtp: smtplib.SMTP) -> None:
    if smtp.sock:
        smtp.sock.shutdown(socket.SHUT_RDWR)


def _sign_in(smtp: smtplib.SMTP, server: SmtpConnection, access: Access) -> None:
    if server.encryption == "starttls":
        smtp.starttls(context=_trust(server, access))
    smtp.ehlo_or_helo_if_needed()
    if server.user and server.password:
        user, password = map(access.secrets.reveal, (server.user, server.password))
        if not (user + password).isascii():
            raise LoadbookError("Signing in by SMTP needs an ASCII user and password. Change them.")
        smtp.login(user, password)


def _hand_over(smtp: smtplib.SMTP, mail: EmailMessage, sender: str, owed: list[str]) -> Refused:
    """Not by `send_message`, which puts `>` before each line that starts with `From `."""
    named = [one.addr_spec for name in ("To", "Cc") if mail[name] for one in mail[name].addresses]
    if "".join([sender, *owed, *named]).isascii():
        return smtp.sendmail(sender, owed, mail.as_bytes())
    if smtp.has_extn("smtputf8") or not sender.isascii():
        content = mail.as_bytes(policy=SMTPUTF8.clone(cte_type="7bit"))
        return smtp.sendmail(sender, owed, content, ["SMTPUTF8"])
    # An address that the server cannot spell must not cost the others their mail.
    unfit = {one: (553, b"it takes only ASCII addresses") for one in owed if not one.isascii()}
    if not (fit := [one for one in owed if one not in unfit]):
        raise smtplib.SMTPRecipientsRefused(unfit)
    for name in ("To", "Cc"):
        if mail[name]:
            kept = [one for one in mail[name].addresses if one.addr_spec.isascii()]
            mail.replace_header(name, kept)
    return unfit | smtp.sendmail(sender, fit, mail.as_bytes())


def _after_refusals(
    where: str, refused: Refused, accepted: tuple[str, ...], served: Collection[str]
) -> Delivery:
    """While nobody has the message it is tried again, since the fault may be in the set-up."""
    listed = "; ".join(f"{address}: {_reply(*reply)}" for address, reply in refused.items())
    final = bool(accepted or served) and all(code >= 500 for code, _ in refused.values())
    return Delivery(f"{where} refused {listed}. Check the rule's addresses.", accepted, final=final)


def _reply(code: int, text: bytes | str) -> str:
    said = text.decode(errors="replace") if isinstance(text, bytes) else text
    return f"{code} {one_line(said)[:300].rstrip('.')}"


def _explained(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that is not trusted ({error.verify_message}). If your "
            "organisation signs its own, name the signer's certificate in `ca_file`."
        )
    if isinstance(error, ssl.SSLError):
        return f"did not agree on encryption ({error.reason}). Check `tls` and `port`."
    if isinstance(error, smtplib.SMTPAuthenticationError):  # its reply may quote what was sent
        return f"refused to sign us in ({error.smtp_code}). Check `user` and `password`."
    if isinstance(error, smtplib.SMTPResponseException):
        return (
            f"answered {_reply(error.smtp_code, error.smtp_error)}. Check `sender`, and whether "
            "it needs `tls`, `user` and `password`."
        )
    if isinstance(error, smtplib.SMTPNotSupportedError):
        return f"lacks what this connection needs: {error} Check `port` and `tls`."
    cause = getattr(error, "strerror", None) or str(error).rstrip(".")
    return f"does not answer: {cause}. Check the server, `host` and `port`."

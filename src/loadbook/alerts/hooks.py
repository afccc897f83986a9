"""Send a message to Slack, Teams or a webhook, through apprise."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote, urlsplit

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.slack import NotifySlack
from apprise.plugins.workflows import NotifyWorkflows

from loadbook.alerts.layout import as_text, one_line
from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.alert import Delivery, Message
from loadbook.spec.alerts import HookConnection

_ROOM = 6000
_CARD_BYTES = 24_000  # a Teams card holds 28 KB
_BLOCK_BYTES = 80  # around each paragraph
_FINDINGS_AS_DATA = 200
_TONES = {
    "failed": NotifyType.FAILURE,
    "recovered": NotifyType.SUCCESS,
    "succeeded": NotifyType.SUCCESS,
    "test": NotifyType.INFO,
}


class _Teams(NotifyWorkflows):  # type: ignore[no-untyped-call]
    """Text runs in place of text blocks, whose Markdown would spoil a command or an error."""

    notify_format = NotifyFormat.TEXT

    def gen_payload(self, body: str, title: str = "", *args: Any, **options: Any) -> Any:
        payload: Any = super().gen_payload("", "", *args, **options)  # type: ignore[no-untyped-call]
        runs = [{"text": title, "weight": "Bolder"}]
        runs += [{"text": paragraph.strip()} for paragraph in body.split("\n\n")]
        payload["attachments"][0]["content"]["body"] = [
            {"type": "RichTextBlock", "inlines": [{"type": "TextRun", **run}]} for run in runs
        ]
        return payload


_SERVICES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "slack": (NotifySlack, ("slack",)),
    "teams": (_Teams, ("workflow", "workflows")),
}


def send_to_hook(message: Message, hook: HookConnection, access: Access) -> Delivery:
    url = access.secrets.reveal(hook.url).strip()
    title, body = one_line(message.subject), _fitted(message)
    asset = AppriseAsset(app_id="loadbook", image_url_mask="", image_url_logo="", async_mode=False)
    service = _service(hook, url, message, f"{title}\n\n{body}", asset)
    seconds = hook.request_timeout.total_seconds()
    service.socket_connect_timeout = service.socket_read_timeout = seconds
    service.redirects = False  # a redirected POST becomes a GET, which would pass for a delivery
    with Apprise(service, asset=asset).notify(
        body,
        title,
        _TONES.get(message.outcome, NotifyType.WARNING),
        body_format=NotifyFormat.TEXT,
    ) as result:
        if result:
            return Delivery()
        said = " ".join(entry.message for entry in result.logs()) or "No reason was given."
    error = f"{one_line(_without(url, said))[:500]} Check the URL in {hook.url.secret}."
    return Delivery(error, carrier_down="Connection error" in said)


def _fitted(message: Message) -> str:
    """Measured as it is sent, where a letter beyond ASCII takes six bytes."""
    room = _ROOM
    while True:
        body = as_text(message, room)
        if not room or len(json.dumps(body)) + _BLOCK_BYTES * body.count("\n\n") <= _CARD_BYTES:
            return body
        room //= 2


def _service(
    hook: HookConnection, url: str, message: Message, text: str, asset: AppriseAsset
) -> NotifyBase:
    """Apprise's own URLs work, and so does the one that the service itself hands out."""
    plugin, schemes = _SERVICES.get(hook.type, (None, ()))
    scheme = url.partition("://")[0].lower()
    service: NotifyBase | None = None
    with suppress(TypeError, ValueError):  # their words would quote the URL
        parse = plugin and (plugin.parse_url if scheme in schemes else plugin.parse_native_url)
        if parse and (parts := parse(url)):
            service = plugin(**parts, asset=asset)
        elif scheme in ("http", "https"):
            # `text` is what look-alikes, such as Mattermost, and older Teams connectors read.
            payload = {"text": _defused(text)} if plugin else {"loadbook": _as_data(message)}
            service = _plain_post(url, payload, asset)
        elif not plugin:
            service = Apprise.instantiate(url, asset=asset)
    if service is not None:
        return service
    raise LoadbookError(
        f"The secret {hook.url.secret} does not hold a {hook.type} URL. Copy the whole URL, from "
        "https:// on, into it."
    )


def _plain_post(url: str, payload: dict[str, Any], asset: AppriseAsset) -> NotifyBase | None:
    """Path and query go as they are, because a signature may cover their spelling."""
    parts = urlsplit(url)
    host, port = parts.hostname, parts.port
    if not host:
        return None
    return NotifyJSON(  # type: ignore[no-untyped-call]
        host=f"[{host}]" if ":" in host else host,
        port=port,
        secure=parts.scheme == "https",
        fullpath=parts.path + (f"?{parts.query}" if parts.query else ""),
        user=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
        payload=payload,
        asset=asset,
    )


def _as_data(message: Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "outcome": message.outcome,
        **message.about,
        "resume": message.commands.get("To resume"),
        "jobs": [asdict(one) for one in message.findings[:_FINDINGS_AS_DATA]],
    }


def _defused(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _without(url: str, text: str) -> str:
    """Any piece of the URL may be the key to it, and a complaint may quote just that piece."""
    pieces = url.replace("?", "/").replace("&", "/").replace("=", "/").replace("@", "/").split("/")
    for piece in sorted((piece for piece in pieces[1:] if len(piece) >= 8), key=len, reverse=True):
        text = text.replace(piece, "***")
    return text

"""Who may ask the console, and what a browser may do with the answer."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loadbook.errors import LoadbookError

TOKEN_VARIABLE = "LOADBOOK_UI_TOKEN"
SHORTEST_TOKEN = 16

_MAKE_ONE = "Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Door:
    """Where the console listens, the host names that it answers to, and its token."""

    address: str
    names: frozenset[str]
    token: str | None = field(repr=False)

    def answers_to(self, header: str) -> bool:
        """Another site can point its own name at this machine, but cannot be an address."""
        if (name := _name_in(header)) is None:
            return False
        try:
            return ip_address(name).is_loopback or not ip_address(self.address).is_loopback
        except ValueError:
            return name in self.names

    def admits(self, authorization: str) -> bool:
        """The token as a bearer's, or as the password that a browser asks for."""
        if self.token is None:
            return True
        scheme, _, rest = authorization.partition(" ")
        given = rest.strip().encode("latin-1")
        if scheme.lower() == "basic":
            try:
                given = base64.b64decode(given, validate=True).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != "bearer":
            return False
        wanted = self.token.encode(errors="surrogateescape")
        # Digests, so that the time taken does not tell the token's length either.
        return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(wanted).digest())


def door_for(host: str, token: str | None, names: Iterable[str] = ()) -> Door:
    """Raises LoadbookError rather than open the console to a network without a token."""
    try:
        address = ip_address("127.0.0.1" if host.lower() == "localhost" else host.strip("[]"))
    except ValueError:
        raise LoadbookError(
            f"--host takes an IP address of this machine, such as 127.0.0.1, not {host!r}. "
            "Give a name with --allow-host, and a port with --port."
        ) from None
    token = (token or "").strip() or None
    if token is None and not address.is_loopback:
        raise LoadbookError(
            f"Other machines could reach the console at {host}, so it needs a token. "
            f"Put one in the variable {TOKEN_VARIABLE}. {_MAKE_ONE}"
        )
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise LoadbookError(
            f"{TOKEN_VARIABLE} has fewer than {SHORTEST_TOKEN} characters, so it could be "
            f"guessed. {_MAKE_ONE}"
        )
    allowed = {"localhost"}
    for given in names:
        if (name := _name_in(given)) is None:
            raise LoadbookError(
                f"--allow-host takes one whole name, such as loads.example.com, not {given!r}."
            )
        allowed.add(name)
    return Door(str(address), frozenset(allowed), token)


def _name_in(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]).rstrip(".") if found else None


@dataclass(frozen=True)
class Guard:
    """Stands before every route. Its refusals say nothing about the project."""

    app: ASGIApp
    door: Door
    refuse: Callable[[int, str], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self.app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self.door.answers_to(headers.get("host", "")):
            hint = "If the name is yours, start the console with --allow-host NAME."
            return self.refuse(400, f"This console does not answer to that host name. {hint}")
        if scope["method"] not in ("GET", "HEAD"):
            response = self.refuse(405, "This console only reads.")
            response.headers["Allow"] = "GET, HEAD"
            return response
        if not self.door.admits(headers.get("authorization", "")):
            response = self.refuse(401, "Give any user name, and the token as the password.")
            response.headers["WWW-Authenticate"] = 'Basic realm="loadbook", charset="UTF-8"'
            return response
        return None

"""One HTTP exchange, within limits of size and time, that a stop or a timeout ends at once."""

import ipaddress
import json
import ssl
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any

import httpx

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.spec.remotes import is_loopback

MAX_RESPONSE_BYTES = 256 * 2**20  # as sent, and again once decompressed

_CONNECT_SECONDS = 20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_STEP = 2**20


class Dropped(Exception):
    """No whole answer came. The same request may get one."""


class Unconnected(Dropped):
    """The server was not even reached."""


@dataclass(frozen=True)
class Answer:
    url: httpx.URL
    status: int
    headers: httpx.Headers
    body: bytes
    charset: str | None
    next_link: str | None
    date: datetime  # by the server's clock if it tells, when it began to answer

    @property
    def document(self) -> dict[str, Any]:
        """The body's JSON object, or an empty one if it holds none."""
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(self.body), dict):
                return found
        return {}

    @property
    def retry_after(self) -> float | None:
        text = self.headers.get("retry-after", "")
        with suppress(ValueError):
            return max(0.0, float(text))
        moment = _http_date(text)
        return max(0.0, (moment - self.date).total_seconds()) if moment else None


class Wire:
    def __init__(self, base: httpx.URL, timeout: float) -> None:
        self._timeout = timeout
        trust = _trust(base)
        try:
            self._client = httpx.Client(
                # Connecting ends sooner, or a server never reached would pass for a slow one.
                timeout=httpx.Timeout(timeout, connect=min(_CONNECT_SECONDS, timeout * 0.8)),
                headers={
                    "Accept": "application/json",
                    "Accept-Encoding": "gzip",
                    "User-Agent": f"loadbook/{version('loadbook')}",
                },
                verify=trust,
                trust_env=not _is_local(base.host),  # no proxy can reach this machine's own ports
            )
        except (ImportError, ValueError, httpx.InvalidURL):  # their text may quote a password
            raise LoadbookError(
                "The proxy variables cannot be used. HTTP_PROXY, HTTPS_PROXY and ALL_PROXY take "
                'http:// or https:// addresses (socks5:// after `pip install "httpx[socks]"`), and '
                "NO_PROXY takes names and addresses, but no IPv6 range."
            ) from None

    def exchange(
        self,
        url: httpx.URL,
        headers: Mapping[str, str],
        cancel: Cancel,
        form: Mapping[str, str] | None = None,
        *,
        content: bytes | None = None,
    ) -> Answer:
        """A POST if there is a form or content, or else a GET. In a thread of its own, because
        nothing can wake a thread that waits on a socket."""
        over = threading.Event()
        outcome: list[Answer | BaseException] = []

        def work() -> None:
            try:
                outcome.append(self._exchange(url, headers, form, content, over))
            except BaseException as error:
                outcome.append(error)
            over.set()

        with cancel.ends(over.set):
            threading.Thread(target=work, daemon=True).start()
            in_time = over.wait(self._timeout)
            over.set()
        cancel.check()
        if not in_time:
            raise Dropped(f"no whole answer within `request_timeout` ({self._timeout:g}s)")
        result = outcome.pop()
        if isinstance(result, BaseException):
            raise result
        return result

    def close(self) -> None:
        self._client.close()

    def _exchange(
        self,
        url: httpx.URL,
        headers: Mapping[str, str],
        form: Mapping[str, str] | None,
        content: bytes | None,
        over: threading.Event,
    ) -> Answer:
        began = time.monotonic()
        try:
            method = "POST" if form or content is not None else "GET"
            with self._client.stream(
                method, url, headers=headers, data=form, content=content
            ) as response:
                stated = _http_date(response.headers.get("date", "")) or datetime.now(UTC)
                date = stated - timedelta(seconds=int(time.monotonic() - began))
                body = _body(response, over)
        except (httpx.LocalProtocolError, UnicodeEncodeError):  # their text would quote the value
            raise LoadbookError(
                "A header or credential holds a line break or another character that HTTP cannot "
                "send. Correct it."
            ) from None
        except httpx.ConnectTimeout:
            raise Unconnected("no connection could be made in time") from None
        except httpx.TimeoutException:
            raise Dropped(
                f"no whole answer within `request_timeout` ({self._timeout:g}s)"
            ) from None
        except httpx.RequestError as error:
            if ssl.SSLCertVerificationError.__name__ in _causes(error):
                raise LoadbookError(
                    f"The certificate of {url.host} is not trusted ({error}). If your organisation "
                    "signs its own, name the signer's file in the variable SSL_CERT_FILE."
                ) from None
            unsent = isinstance(error, httpx.ConnectError | httpx.ProxyError)
            kind = Unconnected if unsent else Dropped
            raise kind(str(error) or type(error).__name__) from None
        links = (link for link in response.links.values() if "next" in link.get("rel", "").split())
        link = next((link["url"] for link in links), None)
        charset = response.charset_encoding
        return Answer(url, response.status_code, response.headers, body, charset, link, date)


def _trust(base: httpx.URL) -> ssl.SSLContext:
    """Reading the signers' certificates is slow, so plain HTTP gets a context that trusts none."""
    if base.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise LoadbookError(
            f"The signers' certificates cannot be read ({error.strerror}). Point SSL_CERT_FILE at "
            "a PEM file, or unset it."
        ) from None


def _body(response: httpx.Response, over: threading.Event) -> bytes:
    stated = response.headers.get("content-length", "")
    if stated.isdecimal() and int(stated) > MAX_RESPONSE_BYTES:
        raise _too_large()
    chunks = _limited(response.iter_raw(), over)
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if encoding in ("gzip", "x-gzip", "deflate"):
        chunks = _limited(_inflated(chunks), over)
    elif encoding in ("br", "zstd", "compress"):
        raise LoadbookError(
            f"The answer is compressed with {encoding}, which loadbook does not read. Remove any "
            "Accept-Encoding from the connection's `headers`."
        )
    return b"".join(chunks)


def _limited(chunks: Iterable[bytes], over: threading.Event) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise _too_large()
        if over.is_set():
            raise Dropped("given up")
        yield chunk


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """In steps, since httpx's own decoder would inflate a whole chunk, however large it gets."""
    inflater, started = zlib.decompressobj(_GZIP_OR_ZLIB), False
    try:
        for chunk in chunks:
            while chunk and not inflater.eof:
                started = True
                yield inflater.decompress(chunk, _STEP)
                chunk = inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error:
        raise Dropped("its compression is damaged") from None
    if started and not inflater.eof:
        raise Dropped("its compressed body is cut short")


def _too_large() -> LoadbookError:
    return LoadbookError(
        f"One answer is larger than {MAX_RESPONSE_BYTES / 2**20:g} MB, which is past loadbook's "
        "limit. Ask for less at a time, with `paging: {size: N}`."
    )


def _causes(error: BaseException | None) -> Iterator[str]:
    while error:
        yield type(error).__name__
        error = error.__cause__ or error.__context__


def _http_date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_link_local:
            return True
    return is_loopback(host)

"""Build addresses, and keep them on the connection's own host."""

from collections.abc import Iterable
from urllib.parse import quote, unquote_plus, urlencode

import httpx

from loadbook.errors import LoadbookError

Params = list[tuple[str, str]]


def under(base: httpx.URL, path: str) -> httpx.URL:
    """A path, with any query of its own, below the base and with the base's query."""
    path, _, query = path.partition("?")
    root = str(base.copy_with(query=None))
    address = f"{root.rstrip('/')}/{path.lstrip('/')}" if path else root
    queries = "&".join(filter(None, [base.query.decode(), query]))
    return parsed(f"{address}?{queries}" if queries else address)


def with_params(url: httpx.URL, params: Iterable[tuple[str, str]]) -> httpx.URL:
    """These replace any of the same name. The others keep their spelling, which may be signed."""
    if not (params := list(params)):
        return url
    names = {name for name, _ in params}
    parts = url.query.decode().split("&")
    kept = [part for part in parts if part and unquote_plus(part.partition("=")[0]) not in names]
    added = urlencode(params, quote_via=quote, safe="$", errors="replace")
    return parsed(f"{url.copy_with(query=None)}?{'&'.join([*kept, added])}")


def in_path(value: str) -> str:
    escaped = quote(value, safe="")
    return escaped.replace(".", "%2E") if value in (".", "..") else escaped


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def followed(url: httpx.URL, link: str, what: str) -> httpx.URL:
    """Where a redirect or a next link leads. Credentials go to no other host, so nothing does."""
    try:
        there = url.join(link)
    except (httpx.InvalidURL, ValueError):
        raise LoadbookError(f"The API's {what} is not an address. Check `paging`.") from None
    if url.scheme == "https" and (there.scheme, there.host, there.port) == ("http", url.host, None):
        there = there.copy_with(scheme="https", port=url.port)  # as a server behind a proxy writes
    if not same_origin(url, there):
        raise LoadbookError(
            f"The API's {what} leads to another host, {there.scheme}://{there.netloc.decode()}, "
            "and was not followed, since credentials stay with `base_url`. If the API has moved, "
            "change `base_url`; if only its links are wrong, page by offset or page number."
        )
    return there.copy_with(userinfo=b"", fragment=None)


def parsed(text: str) -> httpx.URL:
    try:
        return httpx.URL(text)
    except httpx.InvalidURL:  # its text may quote a secret
        raise LoadbookError(
            "The request's address is too long or not valid. Check `base_url`, `path` and `params`."
        ) from None

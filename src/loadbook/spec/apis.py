"""What a `rest` connection may say: where the API is, how to sign in, and how much to ask of it."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from loadbook.spec.values import Secret, Spec, Text, TimeLimit, lower_case

_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_RATE = re.compile(r"(\d{1,9}) ?(?:/|per) ?(\d{0,6}) ?([a-z]+)")


def parse_rate(text: str) -> tuple[int, int]:
    """So many requests in so many seconds."""
    if match := _RATE.fullmatch(text.strip().lower()):
        unit = match[3] if match[3] in ("s", "ms") else match[3].removesuffix("s")
        seconds = next((n for name, n in _PERIODS.items() if name.startswith(unit)), 0)
        requests, period = int(match[1]), seconds * int(match[2] or 1)
        if requests and period:
            return requests, period
    raise ValueError(f"{text!r} is not a rate. Write it as 15/second, 300/minute or 100/10s.")


def sound_rate(text: str) -> str:
    parse_rate(text)
    return text


def web_address(text: str) -> str:
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"[\x00-\x20\x7f]", text):
        raise ValueError("It is not a web address. Write it as https://erp.example.com/api.")
    if "@" in parts.netloc:
        raise ValueError("It holds a user's name. Move that to `auth`.")
    if parts.fragment:
        raise ValueError("A `#` and what follows it are never sent. Remove them.")
    return text


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("A header's name has only letters, digits and marks such as `-`.")
    return name


_WebAddress = Annotated[str, AfterValidator(web_address)]
_HeaderName = Annotated[str, AfterValidator(_header_name)]


class BasicAuth(Spec):
    type: Literal["basic"]
    user: Text | Secret = Field(description="The user's name.")
    password: Secret | None = Field(default=None, description="The user's password.")


class BearerAuth(Spec):
    type: Literal["bearer"]
    token: Secret = Field(description="The secret to send as `Authorization: Bearer`.")


class ApiKeyAuth(Spec):
    type: Literal["api_key"]
    key: Secret = Field(description="The secret that holds the key.")
    header: _HeaderName | None = Field(default=None, description="Default: X-API-Key.")
    param: Text | None = Field(default=None, description="Send it in the query, under this name.")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.header and self.param:
            raise ValueError("The key goes in a `header` or in a `param`. Remove one of them.")
        return self


class OAuth2(Spec):
    """The client credentials grant or, with `refresh_token`, the refresh token grant."""

    type: Literal["oauth2"]
    token_url: _WebAddress = Field(description="The address that issues tokens.")
    client_id: Text | Secret = Field(description="The client's id.")
    client_secret: Secret | None = Field(default=None, description="The client's secret.")
    refresh_token: Secret | None = Field(default=None, description="Exchanged for access tokens.")
    scope: str | None = Field(default=None, description="The scopes, separated by spaces.")
    params: dict[str, str | Secret] = Field(
        default_factory=dict, description="More fields for the token request, such as audience."
    )

    @model_validator(mode="after")
    def _has_a_grant(self) -> Self:
        if not (self.client_secret or self.refresh_token):
            raise ValueError("OAuth2 needs a `client_secret`, a `refresh_token` or both. Add one.")
        return self


Auth = BasicAuth | BearerAuth | ApiKeyAuth | OAuth2


class Api(Spec):
    base_url: _WebAddress = Field(description="The address at which endpoints' paths start.")
    auth: Annotated[Auth, Field(discriminator="type")] | None = Field(
        default=None, description="How to sign in."
    )
    headers: dict[_HeaderName, str | Secret] = Field(
        default_factory=dict, description="Sent with every request."
    )
    rate_limit: Annotated[str, AfterValidator(sound_rate)] | None = Field(
        default=None, description="One budget for every job and process: 300/minute."
    )
    style: Annotated[Literal["oracle_adf", "odata"], BeforeValidator(lower_case)] | None = Field(
        default=None, description="Supplies records, paging, since and order for an API family."
    )
    request_timeout: TimeLimit = Field(
        default=timedelta(minutes=2), description="How long one request may take."
    )

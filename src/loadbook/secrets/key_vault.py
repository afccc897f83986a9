"""Secrets from Azure Key Vault."""

import re
from urllib.parse import urlsplit

from loadbook.errors import LoadbookError
from loadbook.identity.entra import Reveal, entra_tokens
from loadbook.identity.tokens import Tokens
from loadbook.secrets.endpoint import Endpoint
from loadbook.spec.store_servers import KeyVaultStore

_PUBLIC_CLOUD = "https://vault.azure.net"
_CHECK_URL = "Check `secrets.url`: it is the Vault URI on the vault's overview page."


class KeyVault:
    def __init__(self, store: KeyVaultStore, credential: Reveal) -> None:
        self._store = store
        self._credential = credential
        self._server = Endpoint("Key Vault", store.url, store.request_timeout)
        self._tokens: Tokens | None = None

    def __call__(self, name: str) -> str:
        stored_as = name.replace("_", "-")  # a vault allows no underscore
        if not re.fullmatch(r"[0-9A-Za-z-]{1,127}", stored_as):
            raise LoadbookError(
                "A name in Key Vault has at most 127 letters, digits and dashes. Rename it."
            )
        path = f"secrets/{stored_as}/?api-version=7.4"
        tokens = self._tokens = self._tokens or self._answer_challenge(path)
        answer = self._server.ask_as(tokens, path)
        if answer.status == 200 and isinstance(value := answer.document.get("value"), str):
            return value
        fixes = {
            401: "Check that `secrets.auth` names an identity of the vault's own tenant.",
            403: "Check that the secret is enabled, that this identity has the role Key Vault "
            "Secrets User, and that the vault's firewall admits this machine.",
            404: f"Add a secret named {stored_as} to the vault.",
        }
        raise self._server.refusal(answer, fixes.get(answer.status, _CHECK_URL), tokens)

    def _answer_challenge(self, path: str) -> Tokens:
        """Asked without a token, a vault names the resource to get one for: each cloud has its own.
        The authority that it names is not used, so the client's secret goes only where told."""
        answer = self._server.ask(path, {})
        challenge = answer.headers.get("www-authenticate", "")
        named = re.search(r'\b(?:resource|scope)="(https://([\w.-]+))[/"]', challenge)
        if answer.status != 401 or not named:
            raise self._server.refusal(answer, _CHECK_URL)
        host = urlsplit(self._store.url).hostname or ""
        if named[1] != _PUBLIC_CLOUD and not host.endswith(f".{named[2].lower()}"):
            raise LoadbookError(
                f"{self._server.where} asks for a token for {named[1]}, which is not its own "
                f"domain, so it gets none. {_CHECK_URL}"
            )
        return entra_tokens(self._store.auth, f"{named[1]}/.default", self._credential)

"""Tokens from Microsoft Entra, for a service principal or the machine's managed identity."""

import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, urlencode

from loadbook.identity.tokens import TokenRequest, Tokens, shared
from loadbook.spec.lakes import ManagedIdentityAuth, ServicePrincipalAuth
from loadbook.spec.values import Secret

AUTHORITY = "https://login.microsoftonline.com"
_VIRTUAL_MACHINE = "http://169.254.169.254/metadata/identity/oauth2/token"

Reveal = Callable[[str | Secret], str]


def entra_tokens(
    auth: ServicePrincipalAuth | ManagedIdentityAuth, scope: str, reveal: Reveal
) -> Tokens:
    """`scope` is a resource and /.default. Nothing is sent until a token is needed."""
    if isinstance(auth, ServicePrincipalAuth):
        return shared(_as_service_principal(auth, scope, reveal))
    return shared(_as_workload(auth, scope, reveal) or _as_managed_identity(auth, scope, reveal))


def _as_service_principal(auth: ServicePrincipalAuth, scope: str, reveal: Reveal) -> TokenRequest:
    tenant = quote(reveal(auth.tenant_id).strip(), safe="")
    secret = reveal(auth.client_secret).strip()
    return TokenRequest(
        issuer="Microsoft Entra",
        fix=(
            f"Check `tenant_id` and `client_id`, and that {auth.client_secret.secret} holds the "
            "value (not the id) of a client secret that has not expired."
        ),
        url=f"{auth.authority or AUTHORITY}/{tenant}/oauth2/v2.0/token",
        form={
            "grant_type": "client_credentials",
            "client_id": reveal(auth.client_id).strip(),
            "client_secret": secret,
            "scope": scope,
        },
        hidden=(secret,),
    )


def _as_workload(auth: ManagedIdentityAuth, scope: str, reveal: Reveal) -> TokenRequest | None:
    """A pod's own identity, which Kubernetes names in these variables. The node's is another."""
    names = ("AZURE_AUTHORITY_HOST", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE")
    authority, tenant, file = (os.environ.get(name, "") for name in names)
    if auth.identity_endpoint or not (authority and tenant and file):
        return None
    return TokenRequest(
        issuer="Microsoft Entra",
        fix="Check `client_id`, and that the identity trusts this pod's service account.",
        url=f"{authority.rstrip('/')}/{quote(tenant, safe='')}/oauth2/v2.0/token",
        form={
            "grant_type": "client_credentials",
            "client_id": reveal(auth.client_id or os.environ.get("AZURE_CLIENT_ID", "")).strip(),
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "scope": scope,
        },
        assertion=Path(file),
    )


def _as_managed_identity(auth: ManagedIdentityAuth, scope: str, reveal: Reveal) -> TokenRequest:
    query = {"api-version": "2018-02-01", "resource": scope.removesuffix("/.default")}
    if auth.client_id:
        query["client_id"] = reveal(auth.client_id).strip()
    # App Service, Functions and Container Apps name their own endpoint, and a key to it.
    hosted, key = os.environ.get("IDENTITY_ENDPOINT"), os.environ.get("IDENTITY_HEADER", "")
    endpoint, headers = auth.identity_endpoint or _VIRTUAL_MACHINE, {"Metadata": "true"}
    if hosted and key and auth.identity_endpoint in (None, hosted.rstrip("/")):
        endpoint, headers = hosted, {"X-IDENTITY-HEADER": key}
        query["api-version"] = "2019-08-01"
    return TokenRequest(
        issuer="The managed identity service",
        fix="Check that this machine has a managed identity, and `client_id` if it has several.",
        url=f"{endpoint}?{urlencode(query)}",
        headers=headers,
        hidden=(key,),
        passing=(404, 410),  # while the service is being updated
    )

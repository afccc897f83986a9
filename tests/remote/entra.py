"""A stand-in for Microsoft Entra's token endpoint, and for a machine's managed identity."""

import secrets
import time
from contextlib import contextmanager

from tests.rest.server import Reply, serving

TENANT = "11111111-aaaa-4bbb-8ccc-000000000001"
CLIENT = "22222222-aaaa-4bbb-8ccc-000000000002"
SECRET = "s3cr3t~of+the/principal"


class Entra:
    def __init__(self, server):
        self.server, server.answer = server, self.answer
        self.secrets = {"PRINCIPAL_SECRET": SECRET}  # the variables that `auth` needs
        self.principals = {CLIENT: SECRET}
        self.life = 3599
        self.down = 0  # how many requests get `outage`
        self.outage = 503
        self.age = 0  # of the token that a machine has kept
        self.issued = {}  # token -> (scope, client, end)

    def auth(self, client=CLIENT, secret="PRINCIPAL_SECRET"):
        return {
            "type": "service_principal",
            "tenant_id": TENANT,
            "client_id": client,
            "client_secret": {"secret": secret},
            "authority": self.server.url,
        }

    def managed_identity(self):
        return {"type": "managed_identity", "identity_endpoint": f"{self.server.url}/identity"}

    def accepts(self, request, scope):
        """The client whose live token for this scope the request bears, if any."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        granted, client, end = self.issued.get(token, (None, None, 0))
        return client if granted == scope and time.monotonic() < end else None

    def revoke(self):
        self.issued = {token: (*facts[:2], 0) for token, facts in self.issued.copy().items()}

    def grant(self, scope, client=CLIENT):
        token = f"eyJ{secrets.token_hex(16)}"
        self.issued[token] = (scope, client, time.monotonic() + self.life)
        return {"token_type": "Bearer", "expires_in": self.life, "access_token": token}

    def answer(self, request):
        if self.down:
            self.down -= 1
            return _refusal(
                self.outage, "temporarily_unavailable", "AADSTS90033: A transient error."
            )
        if request.path == "/identity":
            return self._for_the_machine(request)
        if request.path == f"/{TENANT}/v2.0/.well-known/openid-configuration":
            tenant = f"{self.server.url}/{TENANT}"
            return {
                "issuer": f"{tenant}/v2.0",
                "authorization_endpoint": f"{tenant}/oauth2/v2.0/authorize",
                "token_endpoint": f"{tenant}/oauth2/v2.0/token",
            }
        form = request.form
        if request.method != "POST" or not request.path.endswith("/oauth2/v2.0/token"):
            return Reply(status=404)
        if request.path.split("/")[1] != TENANT:
            return _refusal(400, "invalid_request", "AADSTS90002: Tenant not found.")
        if form.get("grant_type") != "client_credentials":
            return _refusal(400, "unsupported_grant_type", "AADSTS70003: Unsupported grant.")
        if form.get("client_id") not in self.principals:
            return _refusal(400, "unauthorized_client", "AADSTS700016: Application not found.")
        given = form.get("client_secret") or form.get("client_assertion")
        if given != self.principals[form["client_id"]]:
            return _refusal(401, "invalid_client", f"AADSTS7000215: Invalid secret {given}.")
        if not form.get("scope", "").endswith("/.default"):
            return _refusal(400, "invalid_scope", "AADSTS1002012: The scope is not valid.")
        return self.grant(form["scope"], form["client_id"])

    def _for_the_machine(self, request):
        hosted = request.query.get("api-version") == "2019-08-01"
        if not request.headers.get("X-IDENTITY-HEADER" if hosted else "Metadata"):
            return _refusal(400, "invalid_request", "Required metadata header not specified")
        granted = self.grant(f"{request.query['resource']}/.default")
        life = granted.pop("expires_in")
        granted["expires_on"] = str(int(time.time() + life))
        return granted if hosted else granted | {"expires_in": str(life + self.age)}


def _refusal(status, error, description):
    trace = "\r\nTrace ID: 0000\r\nCorrelation ID: 0000"
    return Reply({"error": error, "error_description": description + trace}, status)


@contextmanager
def entra():
    with serving() as server:
        yield Entra(server)

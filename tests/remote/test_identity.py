"""Signing in, and what a connection may say."""

import time

import pytest
from pydantic import ValidationError

from loadbook.errors import LoadbookError, PassingError
from loadbook.identity.entra import entra_tokens
from loadbook.spec.lakes import ManagedIdentityAuth
from loadbook.spec.remotes import REMOTE_TYPES, problems_of
from loadbook.spec.tasks import Task
from tests.remote.entra import CLIENT, SECRET, TENANT
from tests.rest.server import Reply

BEARER = {"type": "bearer", "token": {"secret": "DATABRICKS_PAT"}}
OAUTH = {"type": "oauth2", "client_id": CLIENT, "client_secret": {"secret": "PRINCIPAL_SECRET"}}


def test_each_connection_has_its_own_identity(adf):
    issuer = adf.service.entra
    issuer.principals["other"] = issuer.secrets["OTHER"] = "another secret"
    adf.job().run()
    adf.connect(auth=issuer.auth("other", "OTHER"))
    adf.job().run()
    assert [run.client for run in adf.service.runs] == [CLIENT, "other"]


@pytest.mark.parametrize("hosted", [False, True])
def test_a_managed_identity(adf, monkeypatch, hosted):
    issuer = adf.service.entra
    auth = issuer.managed_identity()
    monkeypatch.setenv("IDENTITY_ENDPOINT", auth["identity_endpoint"] if hosted else "")
    monkeypatch.setenv("IDENTITY_HEADER", "key")
    adf.connect(auth=auth | {"client_id": "assigned"})
    adf.job().run()
    [request] = issuer.server.requests
    assert request.query["client_id"] == "assigned"
    assert request.headers.get("X-IDENTITY-HEADER") == ("key" if hosted else None)


@pytest.mark.parametrize(("auth", "who"), [(BEARER, "a person"), (OAUTH, CLIENT)])
def test_databricks_s_own_ways(rig_of, auth, who):
    rig = rig_of("databricks")
    rig.connect(auth=auth)
    rig.job().run()
    assert rig.service.runs[0].client == who
    assert rig.service.entra.server.requests == []


def test_a_sovereign_cloud_has_its_own_scope(adf):
    adf.service.scope = "https://management.example/.default"
    with pytest.raises(LoadbookError, match="401"):
        adf.job().check()
    adf.connect(scope=adf.service.scope)
    adf.job().run()


def test_a_token_is_renewed_before_it_ends_and_when_it_is_revoked(adf):
    issuer = adf.service.entra
    issuer.life = 0.4
    attempt = adf.job(then="hold").begin()
    adf.service.wait_until(lambda: len(issuer.issued) >= 2)
    issuer.life, issuer.down = 3600, 2
    issuer.revoke()
    adf.looked(3)
    adf.service.release("Copy sales")
    assert attempt.result() is None


def test_a_wrong_secret_is_named_never_shown_and_not_tried_by_every_job(adf):
    issuer = adf.service.entra
    issuer.principals[CLIENT] = "rotated"
    for name in ("Copy sales", "Other"):
        with pytest.raises(LoadbookError, match=r"AADSTS7000215.*PRINCIPAL_SECRET") as refusal:
            adf.job(name).check()
        assert SECRET not in str(refusal.value)
    assert len(issuer.server.requests) == 1


def test_an_issuer_that_is_down_is_a_passing_fault(adf):
    adf.service.entra.down = 100
    with pytest.raises(PassingError, match="AADSTS90033"):
        adf.job().run()


def test_a_token_that_a_service_repeats_is_hidden(adf):
    def echo():
        said = adf.service.server.requests[-1].headers["Authorization"]
        return Reply(adf.service.error("Bad", f"\x1b[2J{said} and {SECRET}"), 400)

    adf.service.mishap("start", echo)
    with pytest.raises(LoadbookError, match=r"Bad: \[2JBearer \*\*\* and \*\*\*"):
        adf.job().run()


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"host": "http://workspace.example"}, "unencrypted"),
        ({"host": "workspace.example"}, "https://HOST"),
        ({"host": "https://workspace.example/jobs/1"}, "Remove the path"),
        ({"host": "https://work\tspace.example"}, "not a web address"),
        ({"host": "https://workspace.example:port"}, "Port"),
        ({"host": "https://<workspace>..example"}, "not a host's name"),
        ({"rate_limit": "fast"}, "not a rate"),
        ({"poll_interval": "0s"}, "Zero"),
        ({"auth": {"type": "bearer", "token": "dapi123"}}, "token"),
    ],
)
def test_a_bad_connection_is_refused(more, said):
    fields = {"host": "https://workspace.example", "auth": BEARER}
    with pytest.raises(ValidationError, match=said):
        REMOTE_TYPES["databricks"].model_validate(fields | more)


@pytest.mark.parametrize(
    ("name", "task", "said"),
    [
        ("factory", {"notebook": "a"}, "Data Factory cannot run `notebook`"),
        ("synapse", {"pipeline": "../a"}, "without a folder"),
        ("databricks", {"notebook": "Shared/a"}, "from the root"),
        ("fabric", {"job": "a"}, "`pipeline` or `notebook`"),
    ],
)
def test_a_task_must_suit_its_service(rig_of, name, task, said):
    [problem] = problems_of(
        Task.model_validate({"name": "t", "stage": "1", **task}), rig_of(name).connection
    )
    assert said in problem


@pytest.mark.parametrize("status", [404, 410])
def test_a_machines_identity_service_is_asked_again_while_it_is_updated(adf, status):
    issuer = adf.service.entra
    issuer.down, issuer.outage = 1, status
    adf.connect(auth=issuer.managed_identity())
    adf.job().check()
    assert len(issuer.server.requests) == 2


def test_a_token_that_a_machine_kept_is_renewed_by_its_end_not_by_its_whole_life(adf):
    issuer = adf.service.entra
    issuer.life, issuer.age = 600, 80_000
    tokens = entra_tokens(ManagedIdentityAuth(**issuer.managed_identity()), "r/.default", str)
    tokens.token()
    assert tokens._good_until - time.monotonic() < 600


def test_a_pod_signs_in_as_itself_with_its_newest_proof(adf, monkeypatch, tmp_path):
    issuer, proof = adf.service.entra, tmp_path / "token"
    monkeypatch.setattr("loadbook.identity.entra._VIRTUAL_MACHINE", f"{issuer.server.url}/node")
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"{issuer.server.url}/")
    monkeypatch.setenv("AZURE_TENANT_ID", TENANT)
    monkeypatch.setenv("AZURE_CLIENT_ID", "pod")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(proof))
    adf.connect(auth={"type": "managed_identity"})
    for text in ("first", "rotated"):
        proof.write_text(text)
        issuer.principals["pod"] = text
        issuer.revoke()
        adf.job().run()
    assert [run.client for run in adf.service.runs] == ["pod", "pod"]

"""What a bucket's refusals are told as."""

import pytest

from tests.rest.server import Reply, serving

FILE = (
    "<Contents><Key>{}</Key><Size>1</Size>"
    "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
)


@pytest.mark.parametrize(
    ("key", "status", "code", "advice"),
    [
        ("a.csv", 403, "InvalidObjectState", "archive tier"),
        ("a.csv", 400, "ExpiredToken", "not let in"),
        ("in//a.csv", 404, "NoSuchKey", "has an empty part"),
    ],
)
def test_a_refusal_gets_its_own_fix(drop, monkeypatch, key, status, code, advice):
    def answer(request):
        if "list-type" in request.query:
            return f"<ListBucketResult>{FILE.format(key)}</ListBucketResult>".encode()
        return Reply(f"<Error><Code>{code}</Code></Error>".encode(), status)

    monkeypatch.setenv("LB_TEST_KEY", "static-test-key")
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    auth = {"type": "key", "key_id": "test", "key": {"secret": "LB_TEST_KEY"}}
    with serving(answer) as store:
        drop.source = {"type": "files", "path": "s3://drop", "endpoint": store.url, "auth": auth}
        assert advice in drop.failure()

import pytest


@pytest.mark.parametrize("field", [{"timezone": "UTC"}, {"max_parallel": 2}])
def test_a_field_that_would_be_ignored_is_refused(site, field):
    hook = {"type": "webhook", "url": {"secret": "HOOK"}}
    site.rules(connection=hook | field, chat={"to": []})
    said = site.shop("validate", 2).text
    assert "has no effect" in said
    assert next(iter(field)) in said

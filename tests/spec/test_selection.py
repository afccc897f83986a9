import pytest

from loadbook.errors import LoadbookError
from loadbook.spec.selection import select


@pytest.fixture
def specs(files):
    files.top("  crm: {type: mysql, database: crm}\ndefaults: {source: shop, table: T}\n")
    return files.loads(
        "raw_a: {tags: [ap, month end]}",
        "raw_b: {source: crm, depends_on: raw_a}",
        "mart: {depends_on: raw_b, tags: ap, stage: 2}",
        "'Order [Lines], c+': {enabled: false}",
    ).specs()


@pytest.mark.parametrize(
    ("chosen", "left_out", "expected"),
    [
        ([], ["raw_*", "mart"], {"Order [Lines], c+"}),
        (["Order [Lines], c+"], [], {"Order [Lines], c+"}),
        (["tag:ap"], ["stage:2"], {"raw_a"}),
        (["tag:month end"], [], {"raw_a"}),
        (["source:crm", "mart"], [], {"raw_b", "mart"}),
        (["raw_a mart"], [], {"raw_a", "mart"}),
        (["raw_*,tag:ap"], [], {"raw_a"}),
        (["+raw_b"], [], {"raw_a", "raw_b"}),
        (["source:crm+"], [], {"raw_b", "mart"}),
        (["+raw_b+"], [], {"raw_a", "raw_b", "mart"}),
        (["+mart"], [], {"raw_a", "raw_b", "mart"}),
    ],
)
def test_selection(specs, chosen, left_out, expected):
    assert select(specs, chosen, left_out) == expected


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ("+mrt", "Did you mean 'mart'"),
        ("tags:ap", "tag, source"),
        ("raw_a,raw_b", "spaces"),
        ("", "empty"),
    ],
)
def test_a_selection_that_matches_nothing_is_an_error(specs, selector, words):
    with pytest.raises(LoadbookError, match=words):
        select(specs, [selector], [])

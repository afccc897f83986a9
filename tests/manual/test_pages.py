import re

import pytest

from tests.manual import control_tables, spec_fields
from tests.manual.pages import EXAMPLES, PAGES, ROOT, read, title
from tests.servers.install import AIRFLOW, AZURITE, DATASETTE, JSON_SERVER


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + EXAMPLES, ids=title)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = read(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("writer", [spec_fields, control_tables])
def test_a_generated_page_is_current(writer):
    assert read(writer.PAGE) == writer.page(), f"Run python -m {writer.__name__}"


def test_the_tested_versions_are_the_pinned_ones():
    pins = read(ROOT / "requirements-dev.txt")
    pinned = re.findall(r"^(?:duckdb|pyspark|aiosmtpd)==\S+", pins, re.MULTILINE)
    assert len(pinned) == 3
    tested = read(ROOT / "docs" / "tested.md").lower()
    for pin in [*pinned, AIRFLOW, AZURITE, DATASETTE, JSON_SERVER]:
        name, version = re.split("==|@", pin.removeprefix("apache-").removeprefix("py"))
        assert f"{name} {version}" in tested

from tests.sources import type_docs


def test_the_page_of_types_says_what_the_code_does():
    written = type_docs.PAGE.read_text(encoding="utf-8")
    assert written == type_docs.page(), "Run: python -m tests.sources.type_docs"

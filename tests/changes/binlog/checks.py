"""What the tests of binary logs share."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from loadbook.model.changes import Gap
from tests.changes.logged import Logged


def equal_after(copy, count):
    assert copy.catch_up() == count
    copy.assert_equal()


def gap(copy, why):
    with pytest.raises(Gap, match=why):
        copy.catch_up()
    copy.snapshot()
    equal_after(copy, 0)


def said(findings):
    return " ".join(finding.message for finding in findings)


@contextmanager
def as_reader(db, folder):
    name = db.database.database
    db.execute(f"CREATE USER {name} IDENTIFIED BY '{db.database.password}'")
    db.execute(f"GRANT SELECT ON {name}.* TO {name}")
    try:
        with closing(Logged(replace(db.database, user=name), folder)) as reader:
            yield reader
    finally:
        db.execute(f"DROP USER {name}")

"""A reader of Delta tables that shares no code with deltalake's Python package."""

import sys

import pytest


def query(sql, form):
    if sys.version_info >= (3, 15):  # importing it there ends the process
        pytest.skip("chdb has no build for this Python")
    import chdb

    return chdb.query(sql, form)

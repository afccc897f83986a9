"""What another package needs to add a source or a pattern. docs/plugins.md explains it."""

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.access import Access
from loadbook.model.cancel import Cancel
from loadbook.model.source import Chunk, Column, Description, Reading, Request, Source
from loadbook.model.writes import Append, Decision, History, Pattern, Replace, Upsert
from loadbook.spec.base_connection import Connection
from loadbook.spec.jobs import Load

__all__ = [
    "Access",
    "Append",
    "Cancel",
    "Chunk",
    "Column",
    "Connection",
    "Decision",
    "Description",
    "History",
    "Load",
    "LoadbookError",
    "PassingError",
    "Pattern",
    "Reading",
    "Replace",
    "Request",
    "Source",
    "Upsert",
]

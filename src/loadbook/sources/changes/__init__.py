"""Databases' own change logs, chosen by a connection's type. Each is imported only when used."""

from __future__ import annotations

import hashlib
import json
import re
from typing import TYPE_CHECKING

from loadbook.errors import LoadbookError, import_extra

if TYPE_CHECKING:
    from loadbook.model.access import Access
    from loadbook.model.changes import ChangeLog
    from loadbook.model.feed import Feed
    from loadbook.model.source import Source
    from loadbook.spec.connections import Connection

# By connection type, which also names its package here and its extra.
LOGS = {"postgres": "PostgresLog", "mysql": "MysqlLog", "sqlserver": "SqlServerLog"}


def log_name(project: str, environment: str, connection: str) -> str:
    """Of the slot or publication. The digest keeps apart names that read alike once cut."""
    names = [project, environment, connection]
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]
    readable = re.sub(r"[^a-z0-9]+", "_", "_".join(["loadbook", *names]).lower())
    return f"{readable[:54].rstrip('_')}_{digest}"


def open_log(connection: Connection, access: Access, source: Source | Feed, name: str) -> ChangeLog:
    """Nothing is connected until the log is first asked for something."""
    if connection.type not in LOGS:
        raise LoadbookError(
            f"Connection {access.name!r} has type {connection.type!r}, which has no change log "
            f"that loadbook can follow: {', '.join(LOGS)} do. Read a change table with "
            "`changes: {operation: COLUMN, order: [COLUMNS]}`, or use snapshot_merge."
        )
    module = import_extra(f"{__name__}.{connection.type}.log", extra=connection.type)
    log: ChangeLog = getattr(module, LOGS[connection.type])(connection, access, source, name)
    return log

"""A server's settings and its log's files, and what must change before the log can be followed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pymysql
from pymysql.constants import ER

from loadbook.model.changes import Finding
from loadbook.sources.changes.mysql.places import Place
from loadbook.sources.changes.mysql.statements import Name
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.values import quoted_text

_VARIABLES = (
    *("version", "server_id", "server_uuid", "log_bin", "lower_case_table_names"),
    *("binlog_format", "binlog_row_image", "binlog_row_metadata", "binlog_row_value_options"),
    *("binlog_expire_logs_seconds", "expire_logs_days", "log_slave_updates", "read_only"),
    *("log_replica_updates", "wsrep_on", "innodb_native_foreign_keys", "max_allowed_packet"),
)
_DAY = 86_400
_SHORT_DAYS, _ENOUGH_DAYS = 3, 7


@dataclass(frozen=True)
class Server:
    variables: Mapping[str, str]
    account: str  # as GRANT names it

    @classmethod
    def ask(cls, session: Session) -> "Server":
        names = ", ".join(map(quoted_text, _VARIABLES))
        variables = dict(session.rows(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})"))
        user, _, host = session.rows("SELECT CURRENT_USER()")[0][0].rpartition("@")
        return cls(variables, f"{quoted_text(user)}@{quoted_text(host)}")

    @property
    def mariadb(self) -> bool:
        return "MariaDB" in self.variables["version"]

    @property
    def log(self) -> str:
        if self.mariadb:
            return f"mariadb:{self.variables['server_id']}"
        return f"mysql:{self.variables['server_uuid']}"

    @property
    def logs_cascades(self) -> bool:
        return self.variables.get("innodb_native_foreign_keys") == "OFF"

    def fold(self, name: str) -> str:
        return name if self.variables["lower_case_table_names"] == "0" else name.lower()

    def folded(self, name: Name) -> Name:
        return self.fold(name[0]), self.fold(name[1])

    def grant(self) -> str:
        monitor = "BINLOG MONITOR" if self.mariadb else "REPLICATION CLIENT"
        return (
            "This user may not read the binary log. Run: "
            f"GRANT REPLICATION SLAVE, {monitor} ON *.* TO {self.account};"
        )

    def findings(self, session: Session) -> Iterator[Finding]:
        has = self.variables.get
        if has("log_bin") != "ON":
            yield Finding(
                "The server keeps no binary log. Put `log_bin` and `server_id = 1` under [mysqld] "
                "in its option file, and restart it."
            )
        if has("binlog_format", "ROW") != "ROW":
            yield self._wants("binlog_format", "'ROW'", "Statements do not say which rows changed")
        if has("binlog_row_metadata") is None:
            yield Finding("Following the binary log needs MySQL 8.0 or MariaDB 10.5. Upgrade.")
        elif has("binlog_row_metadata") != "FULL":
            yield self._wants("binlog_row_metadata", "'FULL'", "The log does not name columns")
        if has("binlog_row_image") not in ("FULL", "FULL_NODUP"):
            why = "An insert that leaves a column to its default will cost a new snapshot"
            yield self._wants("binlog_row_image", "'FULL'", why, blocks=False)
        if has("binlog_row_value_options"):
            why = "An edit inside a JSON value will cost a new snapshot"
            yield self._wants("binlog_row_value_options", "''", why, blocks=False)
        kept = int(has("binlog_expire_logs_seconds", 0)) or float(has("expire_logs_days", 0)) * _DAY
        if 0 < kept < _SHORT_DAYS * _DAY:
            why = f"A pause of {kept / 3600:.3g} hours will cost a new snapshot of every table"
            yield self._wants("binlog_expire_logs_seconds", _ENOUGH_DAYS * _DAY, why, blocks=False)
        if has("log_replica_updates", has("log_slave_updates")) == "OFF":
            yield from self._as_replica(session)

    def _as_replica(self, session: Session) -> Iterator[Finding]:
        fix = (
            "does not log the changes that it is sent. Put `log_slave_updates` under [mysqld] in "
            "its option file and restart it, or connect to the primary."
        )
        try:
            replicas = session.rows(f"SHOW {'ALL SLAVES' if self.mariadb else 'REPLICA'} STATUS")
        except pymysql.MySQLError as error:
            if not is_denied(error):
                raise
            replicas = []
            if self.variables["read_only"] != "OFF":
                yield Finding(f"The server is read-only, and so probably a replica, and {fix}")
        if replicas or self.variables.get("wsrep_on") == "ON":
            yield Finding(f"The server is a replica, and {fix}")

    def _wants(self, name: str, value: object, why: str, *, blocks: bool = True) -> Finding:
        keep = " and put the same in the server's option file." if self.mariadb else ""
        return Finding(
            f"{name} is {self.variables.get(name)}. {why}. Run: SET "
            f"{'GLOBAL' if self.mariadb else 'PERSIST'} {name} = {value};{keep}",
            blocks=blocks,
        )


@dataclass(frozen=True)
class Head:
    """Where the log ends, and which databases it is told to keep or to leave out."""

    end: Place
    only: tuple[str, ...]
    never: tuple[str, ...]

    @classmethod
    def ask(cls, session: Session, server: Server) -> "Head":
        version = tuple(int(part) for part in server.variables["version"].split(".")[:2])
        old = server.mariadb or version < (8, 2)
        file, offset, *lists = session.rows(f"SHOW {'MASTER' if old else 'BINARY LOG'} STATUS")[0]
        only, never = (tuple(map(server.fold, filter(None, t.split(",")))) for t in lists[:2])
        return cls(Place(file, int(offset)), only, never)

    def left_out(self, database: str) -> str | None:
        """Why the log lacks this database, if it does."""
        if database in self.only or not (self.only or database in self.never):
            return None
        option = "binlog_do_db" if self.only else "binlog_ignore_db"
        return (
            f"The binary log leaves out the database {database!r}. Remove `{option}` from the "
            "server's option file, and restart it."
        )


def log_files(session: Session) -> dict[str, int]:
    """Their sizes, oldest first."""
    return {name: int(size) for name, size, *_ in session.rows("SHOW BINARY LOGS")}


def is_denied(error: pymysql.MySQLError) -> bool:
    return error.args[0] in (
        ER.SPECIFIC_ACCESS_DENIED_ERROR,
        ER.ACCESS_DENIED_ERROR,
        ER.DBACCESS_DENIED_ERROR,
        ER.TABLEACCESS_DENIED_ERROR,
    )

"""PostgreSQL, MariaDB and MySQL, each handing out fresh databases."""

import getpass
import os
import signal
import uuid
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from tests.servers.process import HOST, prepare, server_folder, serving, unprivileged
from tests.servers.programs import find

USER = "loadbook"
PASSWORD = "only-for-tests-7Qx"


@dataclass(frozen=True)
class Database:
    type: ClassVar[str]
    secret: ClassVar[str]  # the variable that holds the password while the server runs

    port: int
    database: str
    host: str = HOST
    user: str = USER
    password: str = PASSWORD

    @property
    def connection(self):
        """The connection, as a spec gives it."""
        return {
            "type": self.type,
            "host": self.host,
            "port": self.port,
            "database": self.database,
            "user": self.user,
            "password": {"secret": self.secret},
        }

    def execute(self, sql, parameters=None):
        """Run and commit one statement, or several without parameters."""
        with closing(self.connect()) as session, session.cursor() as cursor:
            cursor.execute(sql, parameters)
            while cursor.nextset():
                pass

    def query(self, sql, parameters=None):
        with closing(self.connect()) as session, session.cursor() as cursor:
            cursor.execute(sql, parameters)
            return list(cursor.fetchall())


class PostgresDatabase(Database):
    type = "postgres"
    secret = "LOADBOOK_TEST_POSTGRES_PASSWORD"

    def connect(self, autocommit=True):
        import psycopg

        return psycopg.connect(
            host=self.host,
            port=self.port,
            dbname=self.database,
            user=self.user,
            password=self.password,
            autocommit=autocommit,
        )

    def drop(self, name):
        self.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


class MysqlDatabase(Database):
    type = "mysql"
    secret = "LOADBOOK_TEST_MYSQL_PASSWORD"

    def connect(self, autocommit=True):
        import pymysql

        return pymysql.connect(
            host=self.host,
            port=self.port,
            database=self.database,
            user=self.user,
            password=self.password,
            autocommit=autocommit,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
        )

    def drop(self, name):
        import pymysql

        # A session that a test left open would hold the drop up for ever.
        sessions = "SELECT id FROM information_schema.processlist WHERE db = %s"
        for (session,) in self.query(sessions, [name]):
            with suppress(pymysql.MySQLError):  # it has ended meanwhile
                self.execute(f"KILL {session}")
        self.execute(f"DROP DATABASE IF EXISTS {name}")


@dataclass(frozen=True)
class DatabaseServer:
    admin: Database

    @contextmanager
    def fresh(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.admin.execute(f"CREATE DATABASE {name}")
        try:
            yield replace(self.admin, database=name)
        finally:
            self.admin.drop(name)


@contextmanager
def postgres_server(**other_settings):
    postgres, initdb = find("postgres", "postgres"), find("postgres", "initdb")
    account = unprivileged()
    settings = {
        "listen_addresses": HOST,
        "unix_socket_directories": "",
        "wal_level": "logical",
        "max_replication_slots": 100,
        "max_wal_senders": 50,
        "max_prepared_transactions": 10,
        "max_connections": 200,
        "timezone": "UTC",
        "fsync": "off",
        "full_page_writes": "off",
        **other_settings,
    }
    with server_folder("postgres", account) as folder:
        data, password = folder / "data", folder / "password"
        password.write_text(PASSWORD)
        password.chmod(0o644)
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        prepare([initdb, "-D", data, "-U", USER, "--pwfile", password, *options], folder, account)
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with serving(
            lambda port: [postgres, "-D", data, "-p", port, *flags],
            lambda port: PostgresDatabase(port, "postgres").query("SELECT 1"),
            folder,
            account=account,
            stop_signal=signal.SIGQUIT,  # at once, and its children with it
        ) as port:
            yield _announced(PostgresDatabase(port, "postgres"))


@contextmanager
def standby_of(primary):
    """A copy as of now, which follows no further."""
    account = unprivileged()
    with server_folder("standby", account) as folder:
        data = folder / "data"
        address = f"host={primary.host} port={primary.port} user={primary.user}"
        copy = [find("postgres", "pg_basebackup"), "-D", data, "--no-sync", "--checkpoint=fast"]
        prepare([*copy, "-d", f"{address} password={primary.password}"], folder, account)
        (data / "standby.signal").touch()
        settings = ["wal_level", "max_connections", "max_wal_senders", "max_prepared_transactions"]
        flags = [f"--{name}={primary.query(f'SHOW {name}')[0][0]}" for name in settings]
        flags += [f"--listen_addresses={primary.host}", "--unix_socket_directories=", "--fsync=off"]
        with serving(
            lambda port: [find("postgres", "postgres"), "-D", data, "-p", port, *flags],
            lambda port: replace(primary, port=port).query("SELECT 1"),
            folder,
            account=account,
            stop_signal=signal.SIGQUIT,
        ) as port:
            yield replace(primary, port=port)


def mariadb_server(*more_flags):
    """MariaDB; or MySQL, when LOADBOOK_TEST_MYSQLD gives the path of its `mysqld`."""
    if os.environ.get("LOADBOOK_TEST_MYSQLD"):
        return mysql_server(*more_flags)
    mariadbd, install = find("mariadb", "mariadbd"), find("mariadb", "mariadb-install-db")
    install_flags = ["--auth-root-authentication-method=normal", "--skip-test-db"]
    return _mysql_family(mariadbd, install, install_flags, more_flags)


def mysql_server(*more_flags):
    mysqld = os.environ.get("LOADBOOK_TEST_MYSQLD") or find("mysql", "mysqld")
    return _mysql_family(mysqld, mysqld, ["--initialize-insecure"], more_flags)


@contextmanager
def _mysql_family(mysqld, install, install_flags, more_flags):
    with server_folder("mariadb") as folder:
        # Two servers that share a tmpdir remove each other's files.
        common = ["--no-defaults", f"--datadir={folder / 'data'}", f"--tmpdir={folder}"]
        common += ["--user=root"] if getpass.getuser() == "root" else []
        prepare([install, *common, *install_flags], folder)
        accounts = folder / "accounts.sql"
        accounts.write_text(
            f"CREATE USER IF NOT EXISTS {USER}@'%' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER}@'%' WITH GRANT OPTION;\n"
        )
        flags = [
            f"--bind-address={HOST}",
            f"--socket={folder / 'socket'}",
            f"--init-file={accounts}",
            "--loose-mysqlx=OFF",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
            "--innodb-flush-log-at-trx-commit=0",
            "--sync-binlog=0",
            "--server-id=1",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--binlog-row-metadata=FULL",
        ]
        with serving(
            lambda port: [mysqld, *common, *flags, *more_flags, f"--port={port}"],
            lambda port: MysqlDatabase(port, "mysql").query("SELECT 1"),
            folder,
        ) as port:
            yield _announced(MysqlDatabase(port, "mysql"))


def _announced(admin):
    os.environ[admin.secret] = admin.password
    return DatabaseServer(admin)

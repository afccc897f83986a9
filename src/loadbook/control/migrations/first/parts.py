"""The columns and constraints that the first tables share."""

from typing import Any

import sqlalchemy as sa

SCOPE = ("project", "environment")
ID = sa.String(32)
MOMENT = sa.DateTime(timezone=True)
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def names(*columns: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Unicode(), nullable=False) for name in columns]


def text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.UnicodeText(), nullable=False)


def flag(table: str, name: str) -> sa.Column[bool]:
    checked = sa.Boolean(create_constraint=True, name=f"{table}_{name}_is_boolean")
    return sa.Column(name, checked, nullable=False)


def key(table: str, *columns: str) -> sa.PrimaryKeyConstraint:
    return sa.PrimaryKeyConstraint(*SCOPE, *columns, name=f"{table}_key")


def refers(table: str, column: str, parent: str, its_column: str) -> sa.ForeignKeyConstraint:
    theirs = [f"{parent}.{name}" for name in (*SCOPE, its_column)]
    return sa.ForeignKeyConstraint([*SCOPE, column], theirs, name=f"{table}_{column}_exists")


def of_attempt(table: str, column: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], ["attempts.serial"], name=f"{table}_{column}_exists")


def one_of(table: str, column: str, words: str) -> sa.CheckConstraint:
    listed = ", ".join(f"'{word}'" for word in words.split())
    return sa.CheckConstraint(f"{column} IN ({listed})", name=f"{table}_{column}_is_known")

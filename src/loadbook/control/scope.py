"""Whose rows are meant: projects and environments share a control database, but no state."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, FromClause


@dataclass(frozen=True)
class Scope:
    project: str
    environment: str

    @property
    def values(self) -> dict[str, str]:
        return {"project": self.project, "environment": self.environment}

    def owns(self, table: FromClause) -> ColumnElement[bool]:
        return (table.c.project == self.project) & (table.c.environment == self.environment)

"""Where each load stands in its change log."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

SCOPE = ("project", "environment")


def _names(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Unicode(), nullable=False) for name in names]


def upgrade() -> None:
    moment = sa.DateTime(timezone=True)
    op.create_table(
        "change_logs",
        *_names(*SCOPE, "connection", "type", "name"),
        sa.Column("tables", sa.UnicodeText(), nullable=False),
        sa.Column("turn", sa.String(32)),
        sa.Column("turn_for", sa.Unicode()),
        sa.Column("log", sa.UnicodeText()),
        sa.Column("end_at", sa.BigInteger()),
        sa.Column("end_text", sa.UnicodeText()),
        sa.Column("held_bytes", sa.BigInteger()),
        sa.Column("lost", sa.UnicodeText()),
        sa.Column("looked_at", moment),
        sa.Column("look_error", sa.UnicodeText()),
        sa.PrimaryKeyConstraint(*SCOPE, "connection", name="change_logs_key"),
    )
    op.create_table(
        "change_positions",
        *_names(*SCOPE, "target", "target_table", "connection"),
        sa.Column("source_table", sa.UnicodeText(), nullable=False),
        sa.Column("log", sa.UnicodeText()),
        sa.Column("position_at", sa.BigInteger()),
        sa.Column("position_text", sa.UnicodeText()),
        sa.Column("facts", sa.UnicodeText()),
        sa.Column("receipt", sa.String(32)),
        sa.Column("as_of", moment),
        sa.Column("joining", sa.String(32)),
        sa.Column("gap", sa.UnicodeText()),
        sa.Column("gap_at", moment),
        sa.PrimaryKeyConstraint(*SCOPE, "target", "target_table", name="change_positions_key"),
    )

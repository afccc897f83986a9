"""Use of connections, across processes."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "borrowed_slots",
        sa.Column("loan", sa.String(32), nullable=False),
        sa.Column("connection", sa.Unicode(), nullable=False),
        sa.Column("call", sa.String(32), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["call"], ["calls.id"], name="borrowed_slots_call_exists", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("loan", "connection", name="borrowed_slots_key"),
    )

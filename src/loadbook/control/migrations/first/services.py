"""Rate budgets, alerts and change logs."""

import sqlalchemy as sa
from alembic import op

from loadbook.control.migrations.first.parts import (
    ID,
    MOMENT,
    SCOPE,
    SERIAL,
    key,
    names,
    one_of,
    refers,
    text,
)

_TOLD = ("rule", "job", "kind", "detail")


def create_tables() -> None:
    op.create_table(
        "api_turns",
        sa.Column("id", SERIAL, sa.Identity(), nullable=False),
        *names("budget", "state"),
        text("host"),
        text("pid_space"),
        sa.Column("pid", sa.BigInteger(), nullable=False),
        sa.Column("process_started", sa.Double(), nullable=False),
        sa.Column("held_until", MOMENT, nullable=False),
        sa.Column("counts_until", MOMENT, nullable=False),
        one_of("api_turns", "state", "waiting open spent pause"),
        sa.PrimaryKeyConstraint("id", name="api_turns_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("api_turns_by_state", "api_turns", ["budget", "state", "counts_until"])
    op.create_index("api_turns_by_end", "api_turns", ["budget", "counts_until"])
    op.create_table(
        "alert_messages",
        sa.Column("serial", SERIAL, sa.Identity()),
        *names(*SCOPE, "rule"),
        sa.Column("run", sa.Integer()),
        text("subject"),
        text("message"),
        text("rule_spec"),
        *names("status"),
        sa.Column("queued_at", MOMENT, nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("not_before", MOMENT, nullable=False),
        sa.Column("claimed_by", sa.UnicodeText()),
        sa.Column("claimed_until", MOMENT),
        text("served"),
        sa.Column("error", sa.UnicodeText()),
        sa.Column("ended_at", MOMENT),
        one_of("alert_messages", "status", "waiting sent refused dropped"),
        refers("alert_messages", "run", "runs", "run"),
        sa.PrimaryKeyConstraint("serial", name="alert_messages_key"),
    )
    op.create_index("alert_messages_by_status", "alert_messages", [*SCOPE, "status"])
    op.create_table(
        "alert_marks",
        *names(*SCOPE),
        sa.Column("run", sa.Integer(), autoincrement=False, nullable=False),
        *names(*_TOLD),
        key("alert_marks", "run", *_TOLD),
    )
    op.create_table(
        "alert_reviews",
        *names(*SCOPE),
        sa.Column("run", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("ended_at", MOMENT, nullable=False),
        refers("alert_reviews", "run", "runs", "run"),
        key("alert_reviews", "run"),
    )
    op.create_table(
        "change_logs",
        *names(*SCOPE, "connection", "type", "name"),
        text("tables"),
        sa.Column("turn", ID),
        sa.Column("turn_for", sa.Unicode()),
        sa.Column("log", sa.UnicodeText()),
        sa.Column("end_at", sa.BigInteger()),
        sa.Column("end_text", sa.UnicodeText()),
        sa.Column("held_bytes", sa.BigInteger()),
        sa.Column("lost", sa.UnicodeText()),
        sa.Column("looked_at", MOMENT),
        sa.Column("look_error", sa.UnicodeText()),
        key("change_logs", "connection"),
    )
    op.create_table(
        "change_positions",
        *names(*SCOPE, "target", "target_table", "connection"),
        text("source_table"),
        sa.Column("log", sa.UnicodeText()),
        sa.Column("position_at", sa.BigInteger()),
        sa.Column("position_text", sa.UnicodeText()),
        sa.Column("facts", sa.UnicodeText()),
        sa.Column("receipt", ID),
        sa.Column("as_of", MOMENT),
        sa.Column("joining", ID),
        sa.Column("gap", sa.UnicodeText()),
        sa.Column("gap_at", MOMENT),
        key("change_positions", "target", "target_table"),
    )

"""The tables of change logs, and of where each load stands in one."""

from sqlalchemy import BigInteger, Column, Table

from loadbook.control.column_types import Moment, Prose
from loadbook.control.schema.parts import ID, NAME, metadata, scope

# One row for each connection whose log has been followed, until that log is released.
change_logs = Table(
    "change_logs",
    metadata,
    *scope(),
    Column("connection", NAME, primary_key=True),
    Column("type", NAME, nullable=False),
    Column("name", NAME, nullable=False),  # of its slot on the source
    Column("tables", Prose, nullable=False),  # JSON: those that the source was asked to log
    Column("turn", ID),  # the call that is using the log, while that call lives
    Column("turn_for", NAME),
    Column("log", Prose),  # from here on, what the last look at the source found
    Column("end_at", BigInteger),
    Column("end_text", Prose),
    Column("held_bytes", BigInteger),
    Column("lost", Prose),
    Column("looked_at", Moment),
    Column("look_error", Prose),  # why a later look found nothing
)

# By target table, as receipts are, so that a renamed job keeps its place.
change_positions = Table(
    "change_positions",
    metadata,
    *scope(),
    Column("target", NAME, primary_key=True),
    Column("target_table", NAME, primary_key=True),
    Column("connection", NAME, nullable=False),
    Column("source_table", Prose, nullable=False),
    Column("log", Prose),  # these four: the log is kept from here
    Column("position_at", BigInteger),
    Column("position_text", Prose),
    Column("facts", Prose),
    Column("receipt", ID),  # digest of a receipt's position that is good through there
    Column("as_of", Moment),  # when that was the end of the log
    Column("joining", ID),  # a call that is starting a snapshot, and has no position yet
    Column("gap", Prose),  # why the log last could not be followed
    Column("gap_at", Moment),
)

"""The table behind `max_parallel`, for what a lease does not already show."""

from sqlalchemy import Column, ForeignKey, Integer, Table

from loadbook.control.schema.parts import ID, NAME, metadata

# A call's use of a connection beyond one slot for each running attempt. It goes with the call.
borrowed_slots = Table(
    "borrowed_slots",
    metadata,
    Column("loan", ID, primary_key=True),
    Column("connection", NAME, primary_key=True),
    Column(
        "call", ID, ForeignKey("calls.id", name="call_exists", ondelete="CASCADE"), nullable=False
    ),
    Column("slots", Integer, nullable=False),
)

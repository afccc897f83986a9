"""Column types that behave alike in every control database."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import DateTime, Dialect, TypeDecorator, UnicodeText


class Moment(TypeDecorator[datetime]):
    """An instant, always read back in UTC. SQLite keeps it as UTC text without a zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        """SQLite lets an edit put anything in a column. A time that is none reads as 1970."""
        read: Any = super().result_processor(dialect, coltype)

        def read_leniently(value: object) -> Any:
            try:
                return read(value)
            except (TypeError, ValueError):
                return datetime.fromtimestamp(0, UTC)

        return read_leniently


class Prose(TypeDecorator[str]):
    """Text from anywhere. A NUL or half a surrogate pair, which drivers refuse, is escaped."""

    impl = UnicodeText
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\x00", "\\x00").encode(errors="backslashreplace").decode()

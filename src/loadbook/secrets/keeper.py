"""Hand out secrets, and remember each so that it can be struck from any text."""

import json
import re
from collections.abc import Callable
from urllib.parse import unquote

from loadbook.secrets.disguises import disguises_of, spans_of
from loadbook.spec.passwords import passwords_in
from loadbook.spec.values import Secret

HIDDEN = "***"
_SHORT = 4  # a shorter value is hidden only where it stands alone, or no message could be read


class Keeper:
    def __init__(
        self, look_up: Callable[[str], str], write: Callable[[str, str], bool] | None = None
    ) -> None:
        self._look_up = look_up
        self._write = write
        self._revealed: dict[str, re.Pattern[str]] = {}
        self._disguises: set[str] = set()

    def __reduce__(self) -> tuple[object, ...]:
        """A copy for another process gets no value: it looks them up for itself."""
        return Keeper, (self._look_up, self._write)

    def reveal(self, value: str | Secret) -> str:
        if isinstance(value, str):
            return value
        return self.hide(self._look_up(value.secret))

    def replace(self, secret: Secret, value: str) -> bool:
        self.hide(value)
        try:
            return self._write is not None and self._write(secret.secret, value)
        except OSError:  # such as a read-only mount
            return False

    def hide(self, text: str) -> str:
        """Strike this value from now on. Returns it."""
        # A driver that is given a whole URL may quote only the password in it.
        inner = [form for found in passwords_in(text) for form in (found, unquote(found))]
        for part in (text.strip(), *inner):
            if part and part not in self._revealed:
                self._disguises.update(disguises_of(part))
                self._revealed[part] = _any_spelling(part)
        return text

    def redact(self, text: str) -> str:
        patterns = self._revealed.copy().values()  # other threads may be revealing
        spans = [found.span() for pattern in patterns for found in pattern.finditer(text)]
        if self._disguises:
            spans += spans_of(self._disguises.copy(), text)
        pieces, shown_from = [], 0
        for start, end in sorted(spans):  # overlapping secrets go as one: neither leaves a part
            if start >= shown_from:
                pieces += [text[shown_from:start], HIDDEN]
            shown_from = max(shown_from, end)
        return "".join(pieces) + text[shown_from:]


def _any_spelling(value: str) -> re.Pattern[str]:
    """The value as it is, or with any of its characters URL-encoded, or quoted as a whole."""
    in_url = "".join(map(_character_in_url, value))
    backslashed = value.replace("\\", "\\\\").replace("'", "\\'")
    quoted = {
        repr(value)[1:-1],
        repr(value.encode(errors="replace"))[2:-1],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        backslashed,
        *(value.replace(mark, mark * 2) for mark in "'\"}"),  # SQL and ODBC
    } - {value}
    pattern = "|".join([*map(re.escape, sorted(quoted, key=len, reverse=True)), in_url])
    return re.compile(pattern if len(value) >= _SHORT else rf"(?<!\w)(?:{pattern})(?!\w)")


def _character_in_url(character: str) -> str:
    encoded = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    plus = r"|\+" if character == " " else ""
    return f"(?:(?i:{encoded})|{re.escape(character)}{plus})"

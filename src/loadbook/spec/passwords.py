"""Recognise a secret's value where only its name belongs."""

import re

_WORDS = (
    r"password|passwd|passphrase|pwd|secret|token|credentials?"
    r"|(?:api|access|account|private|secret|sas|master|shared)[ _.-]?key"
)
_FIELD = re.compile(rf"(?:{_WORDS}|(?<![a-z])(?:pass|sas)|^authorization)$", re.IGNORECASE)
_IN_TEXT = (
    re.compile(r"://[^/:@\s]*:(?!\d+/)([^?]+|[^@]+)@"),  # scheme://user:password@host
    re.compile(
        rf"""(?:{_WORDS}|\bsig|signature) ?(?:=|%3D) ?(\{{[^}}]*\}}|'[^']+'|"[^"]+"|[^;&\s]+)""",
        re.IGNORECASE,
    ),
)


def names_a_secret(field: str) -> bool:
    return bool(_FIELD.search(field))


def passwords_in(text: str) -> list[str]:
    """The passwords inside a URL or a connection string."""
    return [found.strip("{}'\"") for pattern in _IN_TEXT for found in pattern.findall(text)]


def without_passwords(text: str) -> str:
    for pattern in _IN_TEXT:
        text = pattern.sub(_hidden, text)
    return text


def _hidden(found: re.Match[str]) -> str:
    before, after = found.start(1) - found.start(), found.end(1) - found.start()
    return f"{found[0][:before]}***{found[0][after:]}"

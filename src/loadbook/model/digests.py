"""The digest of plain values. It is stored in receipts and control tables, so it never changes."""

import hashlib
import json


def digest(value: object) -> str:
    """32 characters. What JSON has no form for counts as its text."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]

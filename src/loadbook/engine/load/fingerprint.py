"""A digest of all that decides which rows lie behind a load's position, and how they look."""

from loadbook.model.digests import digest
from loadbook.model.writes import Replace, Write
from loadbook.shaping.rules import Surroundings
from loadbook.spec.connections import Connection
from loadbook.spec.jobs import Load

_WHEREABOUTS = {"type", "host", "port", "database", "path", "url", "base_url", "timezone"}
_ENDPOINT = {"path", "params", "records", "parent", "finder"}
_ANY_ORDER = {"keys", "dedupe_keys", "columns", "drop"}
_FACTS = {"table", "source_schema", "files", "format", "watermark", "start_at", "deleted_flag"}
_RULES = {"rename", "cast", "mask", "only"}


def fingerprint(load: Load, connection: Connection, write: Write, around: Surroundings) -> str:
    """What is unset is left out, so that a field added by a later release changes nothing."""
    wanted = dict.fromkeys(_FACTS | _RULES, True) | {"endpoint": _ENDPOINT}
    facts = {
        "connection": connection.model_dump(mode="json", include=_WHEREABOUTS, exclude_none=True),
        **load.model_dump(mode="json", include=wanted, exclude_defaults=True),
        **{name: sorted(getattr(load, name)) for name in _ANY_ORDER},
        "write": None if isinstance(write, Replace) else type(write).__name__,
        "flag_ignored": bool(load.deleted_flag) and load.deletes == "ignore",
        "changes": load.change_table and load.change_table.model_dump(exclude_defaults=True),
        # What a log has passed over is never read again, so these decide what the target has.
        "log": load.follows_log and [load.deletes == "ignore", load.on_drift == "ignore"],
        "mask_key": around.mask_key and around.mask_key_digest,
    }
    return digest({name: fact for name, fact in facts.items() if fact})

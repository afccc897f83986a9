"""procfwk's links between workers and recipients, as the fewest rules that tell the same people."""

from collections.abc import Mapping

from loadbook.importers import procfwk_tables as shapes
from loadbook.importers.draft import Draft, Fields, free_name, off_or_none, stated
from loadbook.importers.rows import Row
from loadbook.importers.tables import ControlTables
from loadbook.spec.alerts import Alert

_EVERY = 1
_BITS = {"failed": 4, "unknown": 8, "cancelled": 16, "succeeded": 2}


def carry_alerts(
    tables: ControlTables, draft: Draft, jobs: Mapping[str, str], settings: Row
) -> None:
    """`jobs` has the name for each PipelineId."""
    audiences = _audiences(tables, draft, jobs)
    if not audiences:
        return
    via = draft.chosen(draft.request.mail, "--mail", ["smtp"]) or _mail(draft, settings)
    enabled = settings.flag("UseFrameworkEmailAlerting", default=False)
    for (outcomes, chosen), audience in audiences.items():
        name = "any_outcome" if len(outcomes) == len(_BITS) else "_or_".join(outcomes)
        name = free_name(f"on_{name}", [*draft.before.alerts, *draft.alerts])
        draft.alerts[name] = stated(
            via=via,
            **audience,
            outcomes=list(outcomes),
            select=_selectors(draft, chosen),
            enabled=off_or_none(enabled),
        )
    if not enabled:
        draft.leave(
            "UseFrameworkEmailAlerting is off, so the alert rules are disabled.",
            "Enable those that you want.",
        )
    if settings.text("EmailAlertBodyTemplate"):
        draft.leave(
            "EmailAlertBodyTemplate is not used: a rule sends one message for each run.",
            "Put any words of your own in the rule's `description`.",
        )


def _audiences(
    tables: ControlTables, draft: Draft, jobs: Mapping[str, str]
) -> dict[tuple[tuple[str, ...], frozenset[str]], Fields]:
    """The recipients of each set of outcomes and jobs."""
    masks: dict[str, dict[str, int]] = {}
    for link in tables.rows_if_any(shapes.ALERT_LINKS):
        if link.flag("Enabled") and (job := jobs.get(link.key("PipelineId"))):
            own = masks.setdefault(link.key("RecipientId"), {})
            own[job] = own.get(job, 0) | (link.number("OutcomesBitValue") or 0)
    audiences: dict[tuple[tuple[str, ...], frozenset[str]], Fields] = {}
    recipients = tables.rows(shapes.RECIPIENTS) if masks else []
    for row in sorted(recipients, key=lambda row: row.number("RecipientId") or 0):
        if not row.flag("Enabled"):
            continue
        wanted: dict[tuple[str, ...], set[str]] = {}
        for job, mask in sorted(masks.get(row.key("RecipientId"), {}).items()):
            if outcomes := tuple(name for name, bit in _BITS.items() if mask & (bit | _EVERY)):
                wanted.setdefault(outcomes, set()).add(job)
        line, address = row.key("MessagePreference") or "to", row.text("EmailAddress")
        if wanted and (line not in ("to", "cc", "bcc") or not _is_address(address)):
            draft.leave(
                f"The recipient {address!r} is not one mail address with TO, CC or BCC.",
                "Add them to a rule under `alerts`.",
            )
            continue
        for outcomes, chosen in wanted.items():
            audiences.setdefault((outcomes, frozenset(chosen)), {}).setdefault(line, []).append(
                address
            )
    return audiences


def _selectors(draft: Draft, chosen: frozenset[str]) -> list[str]:
    """By stage where that says the same."""
    by_stage: dict[str, list[str]] = {}
    for job in draft.jobs.values():
        if "pipeline" in job.fields:
            by_stage.setdefault(job.fields["stage"], []).append(job.name)
    if not draft.before.jobs and all(chosen.issuperset(names) for names in by_stage.values()):
        return []
    selectors = []
    for stage, names in by_stage.items():
        whole = len(names) > 1 and chosen.issuperset(names)
        selectors += [f"stage:{stage}"] if whole else [name for name in names if name in chosen]
    return selectors


def _mail(draft: Draft, settings: Row) -> str:
    sender = settings.text("AlertingFromUsername")
    sender = sender if _is_address(sender) else "loadbook@localhost"
    name = draft.connect("mail", {"type": "smtp", "host": "localhost", "sender": sender})
    draft.leave(
        "The mail server is not in the tables.",
        f"Give the connection {name} its `host` and `sender`.",
    )
    return name


def _is_address(text: str) -> bool:
    try:
        Alert.model_validate({"name": "any", "via": "any", "to": [text]})
    except ValueError:
        return False
    return True

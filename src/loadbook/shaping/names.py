"""Give each source column a name that the target can hold, and that stays the same."""

import re
from collections.abc import Mapping, Sequence
from itertools import count

from loadbook.errors import LoadbookError
from loadbook.model import target
from loadbook.model.target import Capabilities

_OURS = (
    *(target.RUN, target.LOADED_AT, target.DELETED_AT, target.REASON, target.RAW, target.PLACE),
    *(target.VALID_FROM, target.VALID_TO, target.CURRENT),
)


def target_names(
    sources: Sequence[str],
    rename: Mapping[str, str],
    before: Mapping[str, str],
    capabilities: Capabilities,
) -> dict[str, str]:
    """Names differ by more than case, as most readers need. In a clash a column keeps the name
    that it had `before`, and the newcomer gets a number, so values never swap."""
    names: dict[str, str] = {}
    taken = set(_OURS)

    def claim(source: str, name: str) -> bool:
        if source not in names and name.casefold() not in taken:
            names[source] = name
            taken.add(name.casefold())
        return source in names

    def spelled(name: str, suffix: str = "") -> str:
        plain = re.sub(f"[{capabilities.forbidden_in_names}]", "_", name) or "_"
        if capabilities.max_name_bytes:
            room = capabilities.max_name_bytes - len(suffix)
            plain = plain.encode()[:room].decode(errors="ignore")
        return plain + suffix

    for source in (source for source in sources if source in rename):
        if not claim(source, spelled(rename[source])):
            raise LoadbookError(
                f"`rename` gives {source!r} the name {rename[source]!r}, which another column "
                "has already, if case is ignored. Choose another name."
            )
    for source in (source for source in sources if source in before):
        numbered = re.search(r"_\d+$", before[source])
        automatic = (spelled(source), spelled(source, numbered[0] if numbered else ""))
        if before[source].casefold() in (name.casefold() for name in automatic):
            claim(source, before[source])
    taken |= {name.casefold() for source, name in before.items() if source not in sources}
    for source in sorted(sources, key=lambda source: spelled(source) != source):
        suffixes = ("" if number == 1 else f"_{number}" for number in count(1))
        while not claim(source, spelled(source, next(suffixes))):
            pass
    return names

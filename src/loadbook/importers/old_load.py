"""A load as the control table describes it, on its way to a spec."""

import re
from dataclasses import dataclass, field

from loadbook.importers.draft import Fields
from loadbook.spec.type_names import usual_type_name

INCREMENTAL = "incremental_by_watermark"


@dataclass
class OldLoad:
    id: str
    comment: str
    source: str
    schema: str
    table: str
    pattern: str = "full_reload"
    name: str = ""
    stage: str = ""
    target: str = ""
    target_table: str = ""
    keys: list[str] = field(default_factory=list)
    watermark: str = ""
    mark: str = ""  # the watermark's stored value
    is_by_time: bool = False  # the source has said that the watermark column is a date or time
    partition: Fields = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    cast: dict[str, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    enabled: bool = True
    more: Fields = field(default_factory=dict)
    notes: list[tuple[str, str]] = field(default_factory=list)  # what is left, and what to do

    def hold_back(self, why: str, todo: str) -> None:
        self.enabled = False
        self.notes.append((f"Disabled: {why}.", f"{todo}, then enable it."))

    def add_cast(self, column: str, kind: str) -> None:
        plain = re.sub(r"(?i)type(\(\))?$|type(?=\(\d)", "", kind.strip())  # Spark's StringType()
        try:
            self.cast[column] = usual_type_name(plain)
        except ValueError as error:
            self.notes.append((f"The cast of {column} is left out.", str(error)))

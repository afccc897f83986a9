"""The newest row of every key that the source has ever had, marked once it is gone."""

from loadbook.plugins import Decision, Pattern, Upsert

PATTERN = Pattern(
    needs=("keys", "watermark"),
    decide=lambda load: Decision(Upsert(deletes="soft"), by_watermark=True),
)

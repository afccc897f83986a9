"""How large things may be. Each limit lies well above what real files bring."""

MB = 1 << 20

MAX_FILES = 100_000  # that one pattern may match
MAX_ROW_BYTES = 32 * MB
MAX_COLUMNS = 4096
MAX_MEMBERS = 10_000  # of a zip archive
MAX_SHEET_CELLS = 50_000_000  # a sheet is read whole, empty cells too
MAX_WORKBOOK_BYTES = 2048 * MB  # unpacked
# An archive is refused once it has grown past both.
MAX_GROWTH = 250
GROWTH_ALLOWED_UP_TO = 256 * MB

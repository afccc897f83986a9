"""What a load does with rows that its source no longer has."""

from loadbook.spec.jobs import Deletes, Load


def deletes_of(load: Load, *, by_watermark: bool) -> Deletes:
    """A read by watermark cannot see a delete without a flag or a scan, so it must ask for them."""
    return load.deletes or ("ignore" if by_watermark and not load.deleted_flag else "hard")

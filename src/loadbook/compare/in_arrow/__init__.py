"""The quick way to compare: a range of keys at a time, in flat memory. It takes most rows."""

"""Buckets on S3 and Azure, and DuckDB files, for sources and targets alike."""

"""Buckets on S3 and Azure, for sources and targets alike."""

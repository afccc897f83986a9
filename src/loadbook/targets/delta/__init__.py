"""Delta Lake, on a local disk, S3 or Azure."""

"""Files in a folder or a bucket, read as people send them."""

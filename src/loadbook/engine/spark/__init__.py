"""The Spark engine: each slice and each file rewrite is a Spark job of one task."""

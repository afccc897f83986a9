"""The way to compare that takes any rows, and spills to disk. Its rules are the reference."""

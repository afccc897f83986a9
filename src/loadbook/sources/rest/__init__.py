"""Read REST APIs. `feed` is the way in."""

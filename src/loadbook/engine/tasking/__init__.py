"""Tasks: the run's side (running, supervisor, leftovers), and the side of their own process."""

"""Share each connection's change log among its loads, and let go of what none of them needs."""

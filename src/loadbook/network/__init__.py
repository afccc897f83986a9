"""How to reach what several parts speak to: HTTP services, and PostgreSQL."""

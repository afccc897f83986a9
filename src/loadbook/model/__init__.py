"""The values and protocols that the other layers exchange."""

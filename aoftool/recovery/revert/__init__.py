"""Takes back the chosen writes of a period."""

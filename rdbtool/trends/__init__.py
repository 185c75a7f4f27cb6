"""Shows how the backups in a store have changed over time."""

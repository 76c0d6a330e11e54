"""The commands. Each imports what it needs only when run, so that all start quickly."""

"""The running agent: it makes the other folders' parts, and calls them in order."""

"""The chained plugin, and its installation on the host."""

"""Objects read from YAML and JSON files instead of a cluster."""

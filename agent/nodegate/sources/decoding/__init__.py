"""Kubernetes' JSON and YAML, turned into the model's objects."""

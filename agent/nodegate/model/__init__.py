"""Slim frozen objects, and the cluster state made of them."""

"""Benchmarks: python -m bench [NAME...]. Each prints its figures beside those of its peers."""

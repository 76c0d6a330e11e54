"""Addresses from pools: which Service gets each, and which node answers for it."""

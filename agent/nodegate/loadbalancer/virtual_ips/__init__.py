"""Addresses from pools: who gets each, and which node answers for it."""

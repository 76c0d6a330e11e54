"""Rulesets as values, and the one writer that brings nftables in line with them."""

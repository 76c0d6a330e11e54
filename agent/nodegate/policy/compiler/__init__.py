"""Turns the policies that select local pods into nftables chains and sets."""

"""Rulesets as values, and the one writer that brings nftables in line with them.

ruleset      what the planners want, and its Delta since the last commit
writer       commits a Delta, or rebuilds the tables
table_copy   writes one copy of the tables, through `script` and `library` or, for elements alone, `elements`
listing      what the kernel holds, for when the last commit cannot be trusted
"""

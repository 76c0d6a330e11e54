"""The address pools as they stand: `layout` has the addresses of each, `catalog` who may draw, and `usage` how full."""

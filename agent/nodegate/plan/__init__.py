"""Joins the planners into one node's desired ruleset."""

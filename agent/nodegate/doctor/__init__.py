"""Checks of what breaks nodes, each with its fix."""

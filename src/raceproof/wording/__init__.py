"""Puts findings into words, for both engines. No verdict depends on this package."""

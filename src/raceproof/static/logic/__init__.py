"""Formulas over mathematical integers, and the operations on them."""

"""Decides formulas with z3, and finds small models."""

"""Joins the two engines into one verdict. No other package knows both."""

"""The typed kernel IR that both engines read."""

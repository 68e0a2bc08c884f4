"""Changes to a kernel's barriers that are proved: adding the fewest that remove a race, and removing idle ones."""

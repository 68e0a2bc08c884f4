"""Amplification: one clean run as a proof for all data. A bug here can give a false `race-free`.

`invariance` finds the inputs that must be fixed, `skeleton` takes the others out of the kernel, and `proof` runs what
is left. None of it may import `replay`, which only guesses.
"""

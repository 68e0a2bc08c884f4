"""Turns a kernel's IR into its protocol. `evaluation.infer` is the way in."""

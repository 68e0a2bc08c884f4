"""Integer terms and formulas, and the solver that decides them. Nothing here knows about CUDA."""

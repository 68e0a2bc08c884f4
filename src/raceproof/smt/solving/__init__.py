"""Decides formulas with z3. `solver.Solver` is the way in, and `backend` the only code that talks to z3."""

"""Simplifies a kernel after its calls have been inlined, so that the engines see arithmetic and not stack traffic.

Clang's unoptimised code keeps every variable in local memory. LLVM's own passes would clean that up, but they assume
that the program has no races, and may add, drop, merge or reorder accesses. No pass here does any of that to an access
that another thread could see. `simplify` runs them all.
"""

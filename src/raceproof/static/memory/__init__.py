"""The static side of the memory check: bounds, alignment and uninitialised values.

It reads the protocol that the race check inferred. `checks.bounds`, `checks.alignment` and `checks.initialisation` list
what must hold of each access. Most of that follows from `inequalities` or `enumeration`, and the rest goes to the
solver. Where nothing states an array's length, `footprints` infers the one that the kernel needs, and where an alarm
needs unusual sizes, `excuses` looks for the condition that rules them out. `analysis` runs it all.
"""

"""`--audit`: holds every claim behind a static proof against a few small runs.

A wrong fact turns into a false proof only in a kernel that races, but it is just as wrong in one that does not. So the
audit makes every proved kernel a test of the static engine. `runs.audit` is the way in.
"""

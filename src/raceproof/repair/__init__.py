"""Suggests changes to barriers: the fewest that remove a race (`fixing`), and those that can go (`barriers`).

Nothing here is trusted. A change is offered only after the ordinary check has proved the changed kernel.
"""

"""Looks for a run that shows a race, and saves it as a witness. No proof depends on this package.

It guesses launches, contents and schedules. A bad guess costs a confirmation and nothing else, since the runner checks
each one against the assumptions, and the emulator decides whether it races.
"""

"""Turns paths into kernels and launches: finds files and flags, compiles what is there, and reads host code.

units = discover(paths, request)               # one for each file and way to compile it
prepared = prepare(unit, request)              # compiles, and selects kernels
planned = plan(prepared, selected, request)    # loads one kernel and lists its launches
results = merge(results_of_all_units)
"""

from raceproof.project.discovery import discover
from raceproof.project.merging import merge
from raceproof.project.planning import Plan, PlannedCheck, plan
from raceproof.project.prepared import Prepared, Selected
from raceproof.project.request import Request, Unit
from raceproof.project.units import prepare

__all__ = ["Plan", "PlannedCheck", "Prepared", "Request", "Selected", "Unit", "discover", "merge", "plan", "prepare"]

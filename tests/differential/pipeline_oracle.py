"""Runs a generated ring under random schedules, by the contract's rules and with none of the engines' code.

Every step is an event, and what an agent knows is a set of events. Nothing is summarised, and copies end at any time.
"""

from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import NamedTuple

from differential.pipelines import CONSUMERS


class FoundError(Exception):
    """Its argument is "race" or "divergence"."""


class Access(NamedTuple):
    event: int
    mode: str  # read, write, init or atomic
    by_copy: bool
    block: int


@dataclass
class Barrier:
    expected: int
    pending: int
    bytes: int = 0
    phase: int = 0
    arrived: set = field(default_factory=set)
    landed: set = field(default_factory=set)
    released: set = field(default_factory=set)


@dataclass
class Thread:
    rank: int
    steps: list
    # Events that precede it, with ("fenced", event) if a proxy fence follows, or ("weak", event) if only another
    # block's arrival of block scope has told of it.
    known: set = field(default_factory=set)
    inits: list = field(default_factory=list)
    sending: list = field(default_factory=list)
    committed: list = field(default_factory=list)


def _unrolled(ring, rank, t):
    def evaluated(steps, **names):
        for op, arguments, guard in steps:
            values = [
                eval(each.replace("/", "//"), {}, {"rank": rank, "t": t, **names}) for each in (guard, *arguments)
            ]
            if values[0]:
                yield op, *values[1:]

    rounds = (evaluated(ring.consume if t else ring.produce, k=k, s=k % ring.stages) for k in range(ring.tiles))
    return [*evaluated(ring.start), *(step for each in rounds for step in each), *evaluated(ring.end)][::-1]


class Run:
    def __init__(self, ring, programs, random):
        self.random, self.events = random, count()
        self.threads = [Thread(rank, list(steps)) for rank, steps in programs]
        self.barriers, self.accesses, self.copies = {}, {}, []
        self.raced = False
        self.speeds = [random.choice((1, 1, 30, 900)) for _ in range(len(self.threads) + 1)]

    def touch(self, thread, place, mode, by_copy=False):
        """A place is a block's rank, and a stage's half or an mbarrier."""
        now, known = Access(next(self.events), mode, by_copy, thread.rank), thread.known
        self.raced |= place[0] != thread.rank and ("started", place[0]) not in known
        for old in self.accesses.setdefault(place, []):
            if old.mode == mode and mode in ("read", "atomic"):
                continue
            if old.event in known:
                needs_fence = by_copy and not old.by_copy and old.mode != "read"
                self.raced |= needs_fence and ("fenced", old.event) not in known
            else:
                allowed = by_copy and mode == "write" and (old.by_copy or old.mode == "read")
                self.raced |= not (allowed and ("weak", old.event) in known)
        if by_copy and mode == "write":
            self.accesses[place].clear()
        self.accesses[place].append(now)
        known.update([] if by_copy else [now.event])
        return now.event

    def settle(self, barrier):
        if not barrier.pending and barrier.bytes <= 0:
            barrier.released = barrier.released | barrier.arrived | (set() if barrier.bytes else barrier.landed)
            barrier.pending, barrier.phase = barrier.expected, barrier.phase + 1

    def arrive(self, thread, place, expected_bytes=0):
        event = self.touch(thread, place, "atomic")
        if barrier := self.barriers.get(place):
            if not barrier.pending:
                raise FoundError("divergence")  # one arrival more than the phase expects
            weak = {("weak", each) for each in thread.known if isinstance(each, int)}
            barrier.arrived |= thread.known if place[0] == thread.rank else weak | {event, ("started", thread.rank)}
            barrier.bytes += expected_bytes
            barrier.pending -= 1
            self.settle(barrier)

    def meeting(self, thread):
        members = [
            each for each in self.threads if each.steps and (thread.steps[-1] != ("SYNC",) or each.rank == thread.rank)
        ]
        return members if all(each.steps[-1] == thread.steps[-1] for each in members) else []

    def can_step(self, thread):
        match thread.steps[-1]:
            case ("WAIT", number, parity):
                barrier = self.barriers.get((thread.rank, number))
                return not barrier or (barrier.phase ^ parity) & 1
            case ("SYNC" | "CLUSTER_SYNC",):
                return bool(self.meeting(thread))
        return True

    def step(self, thread):
        rank = thread.rank
        if thread.steps[-1][0] in ("SYNC", "CLUSTER_SYNC"):
            members = self.meeting(thread)
            known = set().union(*(each.known | {("started", each.rank)} for each in members))
            for each in members:
                each.steps.pop()
                each.known = set(known)
            return
        match thread.steps.pop():
            case ("INIT", number, arrivals):
                thread.inits.append(self.touch(thread, (rank, number), "init"))
                self.barriers[rank, number] = Barrier(arrivals, arrivals)
            case ("PROXY_FENCE",):
                thread.known |= {("fenced", each) for each in thread.known if isinstance(each, int)}
            case ("INIT_FENCE",):
                thread.known |= {("fenced", each) for each in thread.inits}
            case ("WAIT", number, _):
                self.touch(thread, (rank, number), "atomic")
                if (rank, number) not in self.barriers:
                    raise FoundError("divergence")
                thread.known |= self.barriers[rank, number].released
            case ("ARRIVE" | "EXPECT", number, *expected):
                self.arrive(thread, (rank, number), *expected)
            case ("ARRIVE_IN", number, other):
                self.arrive(thread, (other, number))
            case ("READ" | "WRITE" as op, stage, half):
                self.touch(thread, (rank, stage, half), op.lower())
            case ("COPY", stage, half, number, mask):
                for target in (0, 1) if mask else (rank,):
                    events = {self.touch(thread, (target, stage, half), "write", True)}
                    self.copies.append(
                        ((target, number), events | {self.touch(thread, (target, number), "atomic", True)})
                    )
            case ("SEND", stage, half):
                thread.sending.append(self.touch(thread, (rank, stage, half), "read", True))
            case ("COMMIT",):
                thread.committed = list(thread.sending)
            case ("WAIT_SOURCES",):
                thread.known.update(thread.committed)

    def land(self):
        place, events = self.copies.pop(self.random.randrange(len(self.copies)))
        if barrier := self.barriers.get(place):
            barrier.bytes -= 16
            barrier.landed |= events
            self.settle(barrier)

    def finish(self):
        """Raises FoundError."""
        while any(each.steps for each in self.threads):
            ready = [number for number, each in enumerate(self.threads) if each.steps and self.can_step(each)]
            ready += [-1] * bool(self.copies)
            if not ready:
                raise FoundError("divergence")
            (chosen,) = self.random.choices(ready, [self.speeds[each] for each in ready])
            self.land() if chosen < 0 else self.step(self.threads[chosen])
            if self.raced:
                raise FoundError("race")
        for (rank, *_), accesses in self.accesses.items():
            at_end = set().union(*(each.known for each in self.threads if each.rank == rank))
            if any((each.by_copy or each.block != rank) and each.event not in at_end for each in accesses):
                raise FoundError("race")


def observe(ring, schedules=60):
    """What the first schedule that goes wrong shows, or "clean"."""
    programs = [(rank, _unrolled(ring, rank, t)) for rank in range(ring.blocks) for t in range(CONSUMERS + 1)]
    try:
        for number in range(schedules):
            Run(ring, programs, Random(number)).finish()
    except FoundError as found:
        return found.args[0]
    return "clean"

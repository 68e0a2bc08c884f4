"""Proves warp-specialised pipelines for every trip count, by running their synchronisation once on symbolic sizes.

    producer:  wait(empty[s], phase ^ 1);  expect(full[s], 512);  copy(ring[s], in + 128 * k, full[s]);
    consumer:  wait(full[s], phase);  sum += ring[s][t];  arrive(empty[s]);

`script` keeps the protocol's synchronisation, and `roles` groups a cluster's threads that run it alike. `machine` runs
the roles in one schedule and tracks, in `knowledge`, which accesses each is ordered after. A test on an open size
forks the run (`path`). `exploration` turns the rounds of a long loop into `period * lap + d` for an unknown lap, and
stops when a state recurs. `rule` hands the pairs of accesses that were ever unordered to the race check.

Two arguments make that a proof.

One schedule stands for all. The machine checks that happens-before forces each operation on a barrier into the phase in
which it found it (see `mbarriers`). Take the first operation of any other schedule that meets another phase. All that
precedes it did as in the machine's schedule, so the same ordering forces it too, which is a contradiction. Every
schedule thus has the same waits see the same arrivals: the same happens-before, and no wait that never ends.

Finitely many states stand for all trip counts. A state describes a set of real ones: all values of the sizes and laps
that meet its facts. Renaming a lap keeps that set, and forgetting a fact widens it. A state is dropped only if an
explored one has the same form and no more facts. So every real run is followed to its end.

What the machine cannot follow raises UndecidedError, and a check that fails is an alarm. Neither gives a proof.
"""

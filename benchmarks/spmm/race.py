"""Times contenders by turns, after checking their results."""

import itertools
import statistics
import time

import numpy as np

from .ours import Tilemul

_ROUNDS = 3
_SECONDS_PER_TURN = 0.01


def race(contenders, expected, bound, threads=1):
    """Seconds for each: the best of the rounds' medians."""
    repeats = {}
    for name, contender in contenders.items():
        median_seconds(contender, 1)
        if not (abs(contender.result() - expected) <= bound).all():
            raise AssertionError(f"{name} computed a wrong result")
        repeats[name] = int(np.clip(_SECONDS_PER_TURN / median_seconds(contender, 1), 3, 500))
    best = dict.fromkeys(contenders, np.inf)
    for _, (name, contender) in itertools.product(range(_ROUNDS), contenders.items()):
        if threads > 1:
            _wait_for_quiet()
        best[name] = min(best[name], median_seconds(contender, repeats[name]))
    return best


def _wait_for_quiet():
    """Libraries' threads spin for up to 0.2 s after their work, which would slow the next contender."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def median_seconds(contender, repeats):
    if isinstance(contender, Tilemul):
        return contender.seconds(repeats)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        contender.run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)

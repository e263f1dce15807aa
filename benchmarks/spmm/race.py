"""Times contenders by turns, after checking their results."""

import statistics
import time

import numpy as np

from .ours import Tilemul

_ROUNDS = 3
_SECONDS_PER_TURN = 0.01


def race(contenders, expected, bound):
    """Seconds for each: the best of the rounds' medians."""
    repeats = {}
    for name, contender in contenders.items():
        median_seconds(contender, 1)
        if not (abs(contender.result() - expected) <= bound).all():
            raise AssertionError(f"{name} computed a wrong result")
        repeats[name] = int(np.clip(_SECONDS_PER_TURN / median_seconds(contender, 1), 3, 500))
    rounds = [{name: median_seconds(x, repeats[name]) for name, x in contenders.items()} for _ in range(_ROUNDS)]
    return {name: min(times[name] for times in rounds) for name in contenders}


def median_seconds(contender, repeats):
    if isinstance(contender, Tilemul):
        return contender.seconds(repeats)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        contender.run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)

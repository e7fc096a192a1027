"""How much work a call does, by a count that does not depend on the machine or its load."""

import cProfile
import pstats
import tracemalloc


def calls_made(action, *arguments, **options):
    """The number of function calls, built-in ones included, and the action's result."""
    profile = cProfile.Profile()
    result = profile.runcall(action, *arguments, **options)
    return pstats.Stats(profile).total_calls, result


def assert_linear(calls_at, size):
    calls_at(size)  # imports and caches
    assert calls_at(8 * size) < 10 * calls_at(size)


def peak_bytes(action, *arguments):
    """The most memory that Python and numpy held at once for the action."""
    tracemalloc.start()
    try:
        action(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

"""How many mutated inputs each reader's test tries."""

import os


def fuzz_count(quick):
    """`quick`, unless TOSAPORT_FUZZ asks for another number."""
    return int(os.environ.get("TOSAPORT_FUZZ", quick))

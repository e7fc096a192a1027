import os

from hypothesis import HealthCheck, settings

# Test workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _SEEDED, max_examples=25)
settings.register_profile("thorough", _SEEDED, max_examples=1000)
settings.load_profile("quick")

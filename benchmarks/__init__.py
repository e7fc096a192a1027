"""Measurements, kept apart from the tests since they depend on the machine."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the peers too, which inherit it

"""Executors. Each runs its own stage's IR, never an earlier one."""

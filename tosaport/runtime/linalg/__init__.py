"""Runs linalg in numpy, from each op's indexing maps and body."""

from tosaport.runtime.linalg.executor import LinalgExecutor

__all__ = ["LinalgExecutor"]

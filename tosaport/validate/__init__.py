"""Proves a converted model right against its source runtime, and says which layer is wrong when it is not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tosaport.validate.auditing import audit
    from tosaport.validate.checking import check
    from tosaport.validate.images import ImageOptions
    from tosaport.validate.reduction import reduce
    from tosaport.validate.report import Report

__all__ = ["ImageOptions", "Report", "audit", "check", "reduce"]

# Loaded on first use, so that `run` can read its data without the rest.
_HOMES = {
    "ImageOptions": "images",
    "Report": "report",
    "audit": "auditing",
    "check": "checking",
    "reduce": "reduction",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""The TOSA builder, and the recipes that both frontends share."""

from tosaport.tosa_builder.builder import Builder

__all__ = ["Builder"]

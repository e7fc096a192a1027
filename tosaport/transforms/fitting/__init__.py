"""Fitting a graph to a target, by exact equivalents. What has none stays, for validation to refuse."""

from __future__ import annotations

from tosaport.ir import Module
from tosaport.tosa.target import Target
from tosaport.transforms.canonicalize import RULES as CANONICAL_RULES
from tosaport.transforms.canonicalize import Canonicalizer
from tosaport.transforms.canonicalize.chains import merge_reshapes
from tosaport.transforms.canonicalize.identities import drop_reshape
from tosaport.transforms.fitting import ethos, extensions, lists, ranks, windows  # noqa: F401  (rules)
from tosaport.transforms.fitting.driver import Fitter
from tosaport.transforms.rules import Rewriter, RuleSet, run_until_settled


def fit(module: Module, target: Target, *, reshape_boundary: bool = False) -> None:
    """Replaces, in place, the ops that `target` cannot run.

    With `reshape_boundary`, inputs and outputs above the level's rank are held at a lower one too.
    """
    if reshape_boundary:
        ranks.lower_boundary_rank(module, target.level.rank)
    ranks.flatten_variables(module, target.level.rank)
    tidying = CANONICAL_RULES.only(merge_reshapes, drop_reshape)
    # Folding constants can be all that an op needs, as with a RESHAPE of i4 weights.
    run_until_settled(lambda: Canonicalizer(module, tidying))
    run_until_settled(lambda: Fitter(module, target), most_passes=12)
    # A tensor of too high a rank now lies only between two reshapes.
    run_until_settled(lambda: Canonicalizer(module, tidying))


def avoid_i16_concat(module: Module) -> None:
    """TOSA 1.0 allows it with the int16 extension, but MLIR's validation takes it for the 1.1 draft."""
    rules = RuleSet()
    rules("concat")(extensions.concat_as_i32)
    Rewriter(module, rules).run()

"""Cuts a model that does not convert down to a node that is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tosaport.errors import ModelError, UnsupportedError
from tosaport.frontends.options import LoadOptions
from tosaport.ir import Array, Port
from tosaport.loading import ModelFile, load_file, open_model
from tosaport.validate.sources import Cut, Node, SourceModel, open_source
from tosaport.validate.sources.op_kinds import CONVERSIONS


class RefusedCut(NamedTuple):
    model: bytes
    inputs: dict[str, Array]
    nodes: tuple[Node, ...]
    reason: str


def cut_refused(
    file: ModelFile,
    options: LoadOptions,
    stage: str,
    error: UnsupportedError,
    first_sample: Callable[[list[Port], SourceModel], dict[str, Array]],
) -> RefusedCut:
    """Raises `error` again if no node is refused once it stands alone."""
    source = open_source(file, options)
    given = first_sample([_port(source, name, options) for name in source.inputs], source)
    varying, refused = source.varying(given), {problem.node for problem in error.problems}
    for group in (group for node in source.nodes if node.name in refused for group in _groups(source, node)):
        outputs = [name for name in group[-1].outputs if name]
        supplied = varying - {name for node in group for name in node.outputs}
        kept = source.between(supplied, outputs)
        names = list(dict.fromkeys(name for node in kept for name in node.reads if name in supplied))
        try:
            # The reference stops before the node, which it may not be able to run either.
            before = source.reference(Cut(given, names)).run(given) if set(names) - set(given) else given
            inputs = {name: before[name] for name in names}
            model = source.extract(inputs, outputs)
            load_file(open_model(model), LoadOptions(target=options.target, match=options.match)).lower(stage)
        except UnsupportedError as again:
            return RefusedCut(model, inputs, tuple(kept), again.problems[0].found)
        except (ModelError, KeyError):  # a tensor before the node is not one that a runtime can give
            continue
    raise error


def _port(source: SourceModel, name: str, options: LoadOptions) -> Port:
    shape, dtype = options.shapes.get(name, source.shape(name)), source.dtype(name)
    if shape is None or dtype is None:
        raise ModelError(f'input "{name}" has no fixed shape and type; add --shape {name}=N,N,...')
    return Port(name, shape, dtype, source.quantization(name))


def _groups(source: SourceModel, node: Node) -> Iterator[list[Node]]:
    """The node alone, then with its quantizers, since a QDQ layer is refused as a whole."""
    yield [node]
    before = [source.producers[name] for name in node.reads if name in source.producers]
    after = source.readers.get(node.outputs[0], [])[:1] if node.outputs else []
    yield [each for each in (*before, node, *after) if each is node or each.op in CONVERSIONS]

"""Cases for StableHLO's operators, and the builtins that are made from them."""

from tests.frontends.tflite.cases import FLOAT, INTEGER, case
from tests.support.tflite_models import Spec

FUNCTIONS = ("ADD", "MULTIPLY", "MINIMUM", "MAXIMUM")


@case("STABLEHLO_AND", types=("bool", "int8", "int16", *INTEGER))
@case("STABLEHLO_SHIFT_LEFT", types=("int8", "int16", "int32"))
def bits(d):
    shape, spec = d.shape(), Spec(d.type)
    limits = (0, 20) if d.operator == "STABLEHLO_SHIFT_LEFT" else (None, None)
    return d.apply([d.data(shape, spec), d.data(shape, spec, *limits)], spec)


@case("DILATE", types=(*FLOAT, "int8", "int32"))
def dilate(d):
    shape = d.shape()
    x = d.data(shape)
    return d.apply([x, d.ints(d.shape(len(shape), 3)), d.constant(d.values(()))], d.like(x))


@case("STABLEHLO_PAD", types=(*FLOAT, "int32"))
def pad(d):
    shape = tuple(size + 2 for size in d.shape())
    low, high = d.values((2, len(shape)), "int64", -1, 2).tolist()
    interior = d.values(len(shape), "int64", 0, d.choice(0, 2)).tolist()
    x, fill = d.data(shape), (d.constant if any(interior) else d.either)(d.values(()))
    return d.apply(
        [x, fill], d.spec(), edge_padding_low=low, edge_padding_high=high, interior_padding=interior
    )


def body(d, function):
    """A subgraph that applies `function` to two scalars or, for None, gives the second."""
    inner = d.subgraph()
    old, new = inner.input((), d.type), inner.input((), d.type)
    return inner.finish(inner.op(f"STABLEHLO_{function}", [old, new], Spec(d.type)) if function else new)


def factors(d, shape):
    """An input whose products stay small."""
    return d.data(shape, Spec(d.type), -1, 1)


@case("STABLEHLO_REDUCE_WINDOW", types=(*FLOAT, "int8", "int32", "bool"))
def stablehlo_reduce_window(d):
    rank = d.number(1, 3)
    options = {
        "window_dimensions": d.shape(rank, 5),
        "window_strides": d.choice(None, d.shape(rank, 3)),
        "base_dilations": d.choice(None, d.shape(rank, 2)),
        "window_dilations": d.choice(None, d.shape(rank, 2)),
        "padding": d.choice(None, d.values(2 * rank, "int64", -1, 3)),
        "body_subgraph_index": body(d, d.choice(*(["AND", "MAXIMUM"] if d.type == "bool" else FUNCTIONS))),
    }
    x = factors(d, [10 + size for size in d.shape(rank)])
    return d.apply([x, d.constant(d.values((), None, -1, 1))], Spec(d.type), **options)


@case("REDUCE_WINDOW", types=(*FLOAT, "int32", "bool"))
def reduce_window(d):
    rank, function = d.number(1, 3), d.number(5, 6) if d.type == "bool" else d.number(1, 4)
    x, start = factors(d, [8 + size for size in d.shape(rank)]), d.either(d.values(()))
    window = [d.constant(d.shape(rank, largest), "int64") for largest in (5, 3, 2)]
    return d.apply([x, start, *window], Spec(d.type), reduce_function=function)


def windows(d):
    """A tensor's shape, the sizes of its windows, and where they start. Some starts are out of range."""
    shape, batch = d.shape(d.number(1, 3)), d.shape(d.number(0, 2), 3)
    sizes = [d.choice(1, size, d.number(1, size)) for size in shape]
    indexed = d.rng.permutation(len(shape))[: d.number(1, len(shape))].tolist()
    dropped = [axis for axis, size in enumerate(sizes) if size == 1 and d.flag()]
    kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
    window_axes = sorted(d.rng.permutation(len(batch) + len(kept))[: len(kept)].tolist())
    whole = list(batch)
    for axis, size in zip(window_axes, kept, strict=True):
        whole.insert(axis, size)
    vector_axis = d.number(0, len(batch))
    indices = d.values((*batch[:vector_axis], len(indexed), *batch[vector_axis:]), d.choice(*INTEGER), -1, 4)
    return shape, sizes, indices, vector_axis, indexed, dropped, window_axes, whole


@case("STABLEHLO_GATHER", types=(*FLOAT, "uint8", "int32", "bool"))
def gather(d):
    shape, sizes, indices, vector_axis, indexed, dropped, window_axes, whole = windows(d)
    return d.apply(
        [d.data(shape, Spec(d.type)), d.either(indices)],
        Spec(d.type, shape=whole),
        offset_dims=window_axes,
        collapsed_slice_dims=dropped,
        start_index_map=indexed,
        index_vector_dim=vector_axis,
        slice_sizes=sizes,
    )


@case("STABLEHLO_SCATTER", types=(*FLOAT, "int8", "int32"))
def scatter(d):
    shape, _, indices, vector_axis, indexed, dropped, window_axes, whole = windows(d)
    # Which of two updates to one place wins is defined only where they come one window after another.
    is_in_order = window_axes == list(range(len(whole) - len(window_axes), len(whole)))
    return d.apply(
        [d.data(shape, Spec(d.type)), d.either(indices), factors(d, whole)],
        Spec(d.type),
        update_window_dims=window_axes,
        inserted_window_dims=dropped,
        scatter_dims_to_operand_dims=indexed,
        index_vector_dim=vector_axis,
        update_computation_subgraph_index=body(d, None if is_in_order and d.flag() else d.choice(*FUNCTIONS)),
    )

"""Sequences and optionals. They exist only while converting, so their lengths must be constant."""

from __future__ import annotations

import numpy as np

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.onnx.axes import axis_index
from tosaport.frontends.onnx.binding import not_constant
from tosaport.frontends.onnx.elements import Item, Tensor, Tensors
from tosaport.frontends.onnx.limits import MAX_INSERTED, check_parts
from tosaport.frontends.onnx.nodes import Declared, Node
from tosaport.frontends.onnx.registry import onnx_op
from tosaport.ir import Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.slicing import split, stack, with_size


def _position(position: int, count: int, past_end: bool = False) -> int:
    if not -count <= position < count + past_end:
        raise ModelError(f"position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


@onnx_op("SequenceEmpty", since=11)
def sequence_empty(b: Builder, *, dtype: int = 1) -> Tensors:
    return ()


@onnx_op("SequenceConstruct", since=11)
def sequence_construct(b: Builder, *tensors: Tensor) -> Tensors:
    return tensors


@onnx_op("SequenceLength", since=11)
def sequence_length(b: Builder, sequence: Tensors) -> Tensor:
    return Tensor.from_array(np.array(len(sequence), np.int64))


@onnx_op("SequenceAt", since=11, limits="a run-time position needs tensors of one shape")
def sequence_at(b: Builder, sequence: Tensors, position: Value, *, node: Node) -> Tensor:
    position = b.reshape(position, ())
    if position.data is not None:
        return sequence[_position(int(position.data), len(sequence))]
    if len({tensor.shape for tensor in sequence}) != 1:
        raise not_constant(node.inputs[1:], position=position)
    return sequence[0].holding(gather(b, stack(b, [tensor.value for tensor in sequence], 0), position, 0))


@onnx_op("SequenceInsert", since=11)
def sequence_insert(b: Builder, sequence: Tensors, tensor: Tensor, position: int | None = None) -> Tensors:
    if len(sequence) >= MAX_INSERTED:
        raise Refusal(f"a sequence that grows past {MAX_INSERTED:,} tensors, which is the limit")
    index = len(sequence) if position is None else _position(position, len(sequence), past_end=True)
    return (*sequence[:index], tensor, *sequence[index:])


@onnx_op("SequenceErase", since=11)
def sequence_erase(b: Builder, sequence: Tensors, position: int = -1) -> Tensors:
    index = _position(position, len(sequence))
    return (*sequence[:index], *sequence[index + 1 :])


@onnx_op("SplitToSequence", since=11)
def split_to_sequence(
    b: Builder, x: Tensor, sizes: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    axis = axis_index(axis, x.value.rank)
    if sizes is not None and sizes.ndim:
        lengths = sizes.tolist()
    else:
        step = 1 if sizes is None else int(sizes)
        if step < 1:
            raise ModelError(f"the parts must have a positive size; found {step}")
        starts = range(0, x.shape[axis], step)
        check_parts(len(starts))
        lengths = [min(step, x.shape[axis] - start) for start in starts]
    parts = split(b, x.value, axis, lengths)
    # ONNX's text ignores keepdims if there are sizes. But PyTorch's unbind gives the one size 1, and
    # onnxruntime drops the axis then too.
    if not keepdims and (sizes is None or sizes.tolist() == 1):
        parts = [b.reshape(part, with_size(x.shape, axis)) for part in parts]
    return tuple(map(x.holding, parts))


@onnx_op("ConcatFromSequence", since=11)
def concat_from_sequence(b: Builder, sequence: Tensors, *, axis: int, new_axis: int = 0) -> Tensor:
    if not sequence:
        raise ModelError("the sequence is empty")
    parts = [tensor.value for tensor in sequence]
    axis = axis_index(axis, parts[0].rank + bool(new_axis))
    return sequence[0].holding(stack(b, parts, axis) if new_axis else b.concat(parts, axis))


@onnx_op("Optional", since=15)
def optional(b: Builder, content: Item = None, *, type: Declared | None = None) -> Item:
    return content


@onnx_op("OptionalHasElement", since=15)
def optional_has_element(b: Builder, content: Item = None) -> Tensor:
    return Tensor.from_array(np.array(content is not None))


@onnx_op("OptionalGetElement", since=15)
def optional_get_element(b: Builder, content: Item) -> Item:
    if content is None:
        raise ModelError("the optional is empty")
    return content

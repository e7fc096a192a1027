"""Non-maximum suppression, and the SSD post-processing built on it. Unused places in an output are 0."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from tosaport.errors import ModelError, Refusal
from tosaport.frontends.tflite.ops.quantization import dequantized
from tosaport.frontends.tflite.registry import Node, tflite_op
from tosaport.ir import F32, I32, Array, Value
from tosaport.tosa_builder import Builder
from tosaport.tosa_builder.recipes.arithmetic import divide
from tosaport.tosa_builder.recipes.elementwise import logical_or
from tosaport.tosa_builder.recipes.indexing import gather
from tosaport.tosa_builder.recipes.recurrent import run_sequence
from tosaport.tosa_builder.recipes.slicing import pad_axis, positions, split
from tosaport.tosa_builder.recipes.sorting import top_k

MAX_DETECTIONS = 1 << 16
_MAX_OPTION_BYTES = 1 << 12
_PARTS = (2, 2, 1)
"""A box's low corner, high corner and area."""


def _corners(b: Builder, boxes: Value) -> list[Value]:
    return split(b, boxes, -1, [2, 2])


def _area(b: Builder, low: Value, high: Value) -> Value:
    height, width = split(b, b.maximum(b.sub(high, low), 0), -1, [1, 1])
    return b.mul(height, width)


def _with_areas(b: Builder, boxes: Value) -> Value:
    return b.concat([boxes, _area(b, *_corners(b, boxes))], -1)


def _overlaps(b: Builder, chosen: Value, boxes: Sequence[Value]) -> Value:
    """The (C, N) intersections over unions of (C, 1, 5) boxes with areas, and the parts of (1, N, 5) ones.

    An empty box overlaps none.
    """
    (low, high, area), (lows, highs, areas) = split(b, chosen, -1, _PARTS), boxes
    shared = _area(b, b.maximum(low, lows), b.minimum(high, highs))
    union = b.sub(b.add(area, areas), shared)
    ratio = b.select(b.greater(shared, 0), divide(b, shared, union, exact=True), 0)
    return b.reshape(ratio, ratio.shape[:2])


def _suppress(
    b: Builder, boxes: Value, scores: Value, count: int, limit: Value, *, at_limit: bool, decay: float = 0.0
) -> tuple[Value, Value]:
    """For each row of the (C, N) `scores`: the best `count` boxes that overlap no better one by more than
    `limit`, as (C, count) indices and scores. A score of -inf stands for no box, in and out."""
    rows, steps = scores.shape[0], min(count, scores.shape[1])
    if not steps:
        return b.full((rows, count), 0, I32), b.full((rows, count), -math.inf, F32)
    boxes = _with_areas(b, boxes)
    parts = split(b, b.with_rank(boxes, 3), -1, _PARTS)

    def step(b: Builder, _: Value, states: list[Value]) -> list[Value]:
        scores = states[1]
        index = b.reshape(b.op("argmax", scores, axis=1), (rows, 1))
        overlaps = _overlaps(b, gather(b, boxes, index, 0, wrap=False), parts)
        is_beaten = (b.greater_equal if at_limit else b.greater)(overlaps, limit)
        is_gone = logical_or(b, is_beaten, b.equal(positions(b, scores.shape, 1), index))
        pick = b.concat([b.cast(index, F32), b.reduce("reduce_max", scores, [1])], 1)
        if decay:
            is_gone = logical_or(b, is_gone, b.equal(scores, -math.inf))
            scores = b.mul(scores, b.op("exp", b.mul(b.mul(overlaps, decay), overlaps)))
        return [pick, b.select(is_gone, -math.inf, scores)]

    picks, _ = run_sequence(b, b.full((steps, rows, 1), 0, F32), [b.full((rows, 2), 0, F32), scores], step)
    indices, best = (
        b.reshape(part, (rows, steps)) for part in split(b, b.transpose(picks, (2, 1, 0)), 0, [1, 1])
    )
    unused = count - steps
    return pad_axis(b, b.cast(indices, I32), 1, 0, unused), pad_axis(b, best, 1, 0, unused, -math.inf)


def _checked_count(count: int) -> int:
    if not 0 < count <= MAX_DETECTIONS:
        raise Refusal(f"{count} detections; there may be from 1 to {MAX_DETECTIONS}")
    return count


def _count_of(b: Builder, is_found: Value) -> Value:
    return b.reduce("reduce_sum", b.cast(b.reshape(is_found, (-1,)), I32), [0])


@tflite_op(
    "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5",
    types=("float32",),
    note="equal scores go by the lower index, where LiteRT's order is that of its heap",
)
def non_max_suppression(
    b: Builder,
    op: Node,
    x: Value,
    scores: Value,
    count: int,
    overlap: Value,
    least: Value,
    sigma: Array | None,
) -> list[Value]:
    first, second = _corners(b, x)
    boxes = b.concat([b.minimum(first, second), b.maximum(first, second)], 1)
    decay = -0.5 / sigma.item() if sigma is not None and sigma.item() > 0 else 0.0
    rows = b.with_rank(b.select(b.greater(scores, least), scores, -math.inf), 2)
    indices, best = _suppress(b, boxes, rows, _checked_count(count), overlap, at_limit=True, decay=decay)
    is_found = b.greater(best, least)
    indices, best = (b.reshape(b.select(is_found, part, 0), (count,)) for part in (indices, best))
    return [indices, *([] if sigma is None else [best]), b.reshape(_count_of(b, is_found), ())]


class _Detector(NamedTuple):
    """The options of TFLite_Detection_PostProcess."""

    num_classes: int
    max_detections: int
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    nms_iou_threshold: float
    nms_score_threshold: float = 0.0
    max_classes_per_detection: int = 1
    detections_per_class: int = 100
    use_regular_nms: bool = False

    @classmethod
    def read(cls, raw: Array | None) -> _Detector:
        if raw is None or raw.size > _MAX_OPTION_BYTES:
            raise ModelError("its options are missing or damaged")
        try:
            given = flexbuffers.GetRoot(raw.tobytes()).AsMap
            fields: dict[str, Any] = {}
            for name in {key.AsKey for key in given.Keys}.intersection(cls._fields):
                is_float = name.endswith(("_scale", "_threshold"))
                fields[name] = given[name].AsFloat if is_float else given[name].AsInt
            return cls(**fields)
        except (TypeError, ValueError, LookupError, AssertionError, struct.error):
            raise ModelError("its options are incomplete or damaged") from None


@tflite_op("TFLite_Detection_PostProcess", types=("float32", "uint8", "int8"), custom=True)
def detection_postprocess(b: Builder, op: Node, x: Value, predictions: Value, anchors: Value) -> list[Value]:
    options = _Detector.read(op.operator.custom_options)
    if op.micro and options.max_classes_per_detection > 1 and not options.use_regular_nms:
        raise Refusal("several classes for each detection, for which TFLite Micro writes past its outputs")
    (batch, boxes_count, labels), classes = predictions.shape, options.num_classes
    fits = batch == 1 and x.shape[:2] == (1, boxes_count) and anchors.shape == (boxes_count, 4)
    if not fits or labels - classes not in (0, 1):
        raise ModelError(
            f"boxes {x.shape}, scores {predictions.shape}, anchors {anchors.shape} and {classes} classes"
        )
    encodings = b.reshape(b.slice_axis(dequantized(b, x), 2, 0, 4), (-1, 4))
    boxes = _decoded(b, options, encodings, dequantized(b, anchors))
    scores = b.reshape(b.slice_axis(dequantized(b, predictions), 2, labels - classes, classes), (-1, classes))
    count, per_box = _checked_count(options.max_detections), _checked_count(options.max_classes_per_detection)
    choose = _per_class if options.use_regular_nms else _by_best_class
    indices, labels_found, best = choose(b, options, boxes, scores)
    is_found = b.greater(b.slice_axis(best, 1, 0, 1), -math.inf)

    def output(part: Value) -> Value:
        """From (detections, classes of each, ...) to the output's one list."""
        found = b.select(b.reshape(is_found, (count, *[1] * (part.rank - 1))), part, 0)
        found = found if options.use_regular_nms else pad_axis(b, found, 1, 0, per_box - found.shape[1])
        flat = b.reshape(found, (1, -1, *part.shape[2:]))
        return pad_axis(b, flat, 1, 0, count * per_box - flat.shape[1])

    chosen = b.tile(gather(b, boxes, b.reshape(indices, (count, 1)), 0, wrap=False), (1, best.shape[1], 1))
    return [
        output(chosen),
        output(b.cast(labels_found, F32)),
        output(best),
        b.cast(_count_of(b, is_found), F32),
    ]


def _decoded(b: Builder, options: _Detector, encodings: Value, anchors: Value) -> Value:
    """From offsets of the centre and logarithms of the size, to corners."""
    scales = np.array([options.y_scale, options.x_scale, options.h_scale, options.w_scale])
    (offset, growth), (centre, size) = _corners(b, b.mul(encodings, 1 / scales)), _corners(b, anchors)
    centre, half = b.add(b.mul(offset, size), centre), b.mul(b.op("exp", growth), b.mul(size, 0.5))
    return b.concat([b.sub(centre, half), b.add(centre, half)], 1)


def _best_of(b: Builder, options: _Detector, boxes: Value, scores: Value, count: int) -> tuple[Value, Value]:
    candidates = b.select(b.greater_equal(scores, options.nms_score_threshold), scores, -math.inf)
    limit = b.const(options.nms_iou_threshold, F32)
    indices, kept = _suppress(b, boxes, candidates, count, limit, at_limit=False)
    return b.reshape(indices, (-1,)), b.reshape(kept, (-1,))


def _by_best_class(b: Builder, options: _Detector, boxes: Value, scores: Value) -> tuple[Value, Value, Value]:
    """Boxes compete by their best score, and each that is left gives its best few classes."""
    best = b.reshape(b.reduce("reduce_max", scores, [1]), (1, -1))
    indices, kept = _best_of(b, options, boxes, best, options.max_detections)
    count = min(options.max_classes_per_detection, options.num_classes)
    best, labels = top_k(b, gather(b, scores, indices, 0, wrap=False), count)
    return indices, labels, b.select(b.reshape(b.greater(kept, -math.inf), (-1, 1)), best, -math.inf)


def _per_class(b: Builder, options: _Detector, boxes: Value, scores: Value) -> tuple[Value, Value, Value]:
    """Boxes compete within each class, and the best of all that are left are kept."""
    count = _checked_count(min(options.detections_per_class, options.max_detections))
    indices, kept = _best_of(b, options, boxes, b.transpose(scores, (1, 0)), count)
    spare = max(options.max_detections - kept.size, 0)
    best, order = top_k(b, pad_axis(b, kept, 0, 0, spare, -math.inf), options.max_detections)
    indices = gather(b, pad_axis(b, indices, 0, 0, spare), order, 0, wrap=False)
    return indices, b.reshape(divide(b, order, count), (-1, 1)), b.reshape(best, (-1, 1))

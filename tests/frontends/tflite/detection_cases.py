"""Cases for the operators that choose among boxes."""

import numpy as np
from flatbuffers import flexbuffers

from tests.frontends.tflite.cases import FLOAT, case
from tests.support.tflite_models import Spec


@case("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", types=FLOAT)
def non_max_suppression(d):
    count, is_soft = d.number(1, d.choice(4, 30)), d.operator.endswith("5")
    inputs = [d.data((count, 4)), d.data((count,), low=0, high=1), d.ints(d.number(1, 8))]
    inputs += [d.constant(np.float32(number)) for number in (d.scale(0.1, 0.8), d.scale(0.05, 0.9))]
    sigma = [d.constant(np.float32(d.choice(0, 0.5)))] if is_soft else []
    return d.apply(inputs + sigma, [Spec("int32"), *[Spec()] * is_soft, Spec("int32")])


@case("TFLite_Detection_PostProcess", types=(*FLOAT, "uint8"))
def detection_postprocess(d):
    boxes, classes, regular = d.number(20, 40), d.number(1, 4), d.flag()
    # With fewer boxes than places, LiteRT's fast mode leaves the rest of its outputs unset.
    options = {
        "num_classes": classes,
        "max_detections": d.number(1, 12 if regular else 3),
        "max_classes_per_detection": 1 if regular or d.micro or d.type == "uint8" else d.number(1, classes),
        "detections_per_class": d.number(1, 4),
        "use_regular_nms": regular,
        "nms_score_threshold": d.scale(0.1, 0.9) if regular else 0.0,
        "nms_iou_threshold": d.scale(0.2, 0.7),
    } | {f"{axis}_scale": 10.0 if axis in "xy" else 5.0 for axis in "yxhw"}
    signed, unit = ((1 / 32, 128), (1 / 256, 0)) if d.type == "uint8" else (None, None)
    limits = (0.2, 1) if d.type == "float32" else (50, 255)
    inputs = [
        d.data((1, boxes, d.choice(4, 6)), Spec(d.type, signed)),
        d.data((1, boxes, classes + d.number(0, 1)), Spec(d.type, unit), *limits),
        d.constant(d.values((boxes, 4), None, *limits), quantization=unit),
    ]
    return d.apply(inputs, [Spec()] * 4, custom=flexbuffers.Dumps(options))

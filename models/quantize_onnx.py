"""Makes the quantized models that docs/onnx-quantized.md measures. It needs torch, onnx and onnxruntime.

    python models/quantize_onnx.py resnet50 FOLDER IMAGE...    after export_hugging_face.py, in its FOLDER
    python models/quantize_onnx.py detector FOLDER IMAGE...

Both calibrate on random crops of the images. The detector has seeded random weights: it exercises what
PyTorch's quantizer and exporter write, and detects nothing.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

CALIBRATION_SAMPLES = 8


def crops(images, size):
    """(1, 3, size, size) arrays from 0 to 1."""
    rng = np.random.default_rng(0)
    for index in range(CALIBRATION_SAMPLES):
        image = Image.open(images[index % len(images)]).convert("RGB")
        left, top = rng.uniform(0, 0.3, 2) * image.size
        box = (left, top, left + 0.7 * image.width, top + 0.7 * image.height)
        yield np.asarray(image.resize((size, size), box=box), np.float32).transpose(2, 0, 1)[None] / 255


def resnet50(folder, images):
    from onnxruntime import quantization

    (name,) = np.load(folder / "resnet50.npz")
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 1, 3, 1, 1)
    samples = [{name: (crop - mean) / deviation} for crop in crops(images, 224)]

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.pending = iter(samples)

        def get_next(self):
            return next(self.pending, None)

    for suffix, form, activations in (("qdq", "QDQ", "QInt8"), ("qoperator", "QOperator", "QUInt8")):
        quantization.quantize_static(
            folder / "resnet50.onnx",
            folder / f"resnet50_{suffix}.onnx",
            Reader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            per_channel=True,
        )
        np.savez(folder / f"resnet50_{suffix}.npz", **samples[0])


def make_detector():
    """Split-and-concatenate blocks with SiLU, a pooling pyramid, a top-down neck and two heads."""
    import torch
    from torch import nn

    def unit(inputs, outputs, kernel=1, stride=1, activation=nn.SiLU):
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=None), activation())

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            half = outputs // 2
            self.enter, self.leave = unit(inputs, outputs), unit(3 * half, outputs)
            self.inner = nn.Sequential(unit(half, half, 3), unit(half, half, 3))

        def forward(self, x):
            kept, passed = self.enter(x).chunk(2, 1)
            return self.leave(torch.cat([kept, passed, passed + self.inner(passed)], 1))

    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            stem = unit(3, 8, 3, 2, nn.ReLU), unit(8, 16, 3, 2), Block(16, 16)
            self.fine = nn.Sequential(*stem, unit(16, 32, 3, 2), Block(32, 32))
            self.coarse = nn.Sequential(unit(32, 64, 3, 2), Block(64, 64), unit(64, 32))
            self.pool, self.pyramid = nn.MaxPool2d(5, 1, 2), unit(96, 64)
            self.enlarge, self.neck = nn.Upsample(scale_factor=2), Block(96, 32)
            self.heads = nn.ModuleList(
                nn.Sequential(unit(size, 32, 3), nn.Conv2d(32, 24, 1)) for size in (32, 64)
            )

        def forward(self, x):
            fine = self.fine(x)
            coarse = self.coarse(fine)
            pooled = self.pool(coarse)
            coarse = self.pyramid(torch.cat([coarse, pooled, self.pool(pooled)], 1))
            fine = self.neck(torch.cat([self.enlarge(coarse), fine], 1))
            levels = [
                head(level).reshape(1, 24, -1) for head, level in zip(self.heads, (fine, coarse), strict=True)
            ]
            merged = torch.cat(levels, 2)
            return merged[:, :4], merged[:, 4:].sigmoid()

    torch.manual_seed(0)
    return Detector()


def detector(folder, images):
    import torch
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    samples = [torch.from_numpy(crop) for crop in crops(images, 160)]
    model = make_detector()
    with torch.no_grad():
        model(torch.cat(samples))  # settles the batch statistics
        observed = quantize_fx.prepare_fx(model.eval(), get_default_qconfig_mapping("x86"), samples[:1])
        for sample in samples:
            observed(sample)
    names = {"input_names": ["image"], "output_names": ["boxes", "scores"]}
    quantized = quantize_fx.convert_fx(observed)
    torch.onnx.export(
        quantized, (samples[0],), folder / "detector.onnx", opset_version=17, dynamo=False, **names
    )
    np.savez(folder / "detector.npz", image=samples[0].numpy())


if __name__ == "__main__":
    {"resnet50": resnet50, "detector": detector}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:])

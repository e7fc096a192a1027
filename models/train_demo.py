"""Trains the int8 CNN that `tosaport demo` converts, and writes it into the package.

    pip install torch scikit-learn onnx onnxruntime
    python models/train_demo.py

The data is "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning
Repository, CC BY 4.0), as scikit-learn ships it: 1,797 images of 8x8 pixels, with ink from 0 to 16.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

OUTPUT = Path(__file__).parents[1] / "tosaport/demo/digits_int8.onnx"
FULL_INK = 16
EPOCHS = 60


class Digits(nn.Module):
    """Small, but with the layers that real models have: depthwise, residual, pooling and dense."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 16, 3, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.pointwise = nn.Conv2d(16, 16, 1)
        self.pool = nn.MaxPool2d(2)
        self.widen = nn.Conv2d(16, 32, 3, padding=1)
        self.classify = nn.Linear(32 * 2 * 2, 10)

    def forward(self, image):
        x = self.stem(image).relu()
        x = self.pool(x + self.pointwise(self.depthwise(x).relu()))
        return self.classify(self.pool(self.widen(x).relu()).flatten(1))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images):
        self.feeds = ({"image": image[None]} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def train(images, labels):
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    images, labels = torch.from_numpy(images), torch.from_numpy(labels)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            noisy = images[batch] + 0.15 * torch.randn_like(images[batch])
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(noisy), labels[batch], label_smoothing=0.05).backward()
            optimizer.step()
    return model.eval()


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = (digits.images[:, None] / FULL_INK).astype(np.float32)
    seen, unseen, seen_labels, unseen_labels = train_test_split(images, digits.target, random_state=0)
    model = train(seen, seen_labels)
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "digits.onnx")
        names = {"input_names": ["image"], "output_names": ["scores"]}
        torch.onnx.export(
            model, (torch.from_numpy(seen[:1]),), exported, opset_version=17, dynamo=False, **names
        )
        quantization.quantize_static(exported, OUTPUT, Calibration(seen), per_channel=True)
    session = onnxruntime.InferenceSession(OUTPUT)
    guesses = [session.run(None, {"image": image[None]})[0].argmax() for image in unseen]
    accuracy = np.mean(guesses == unseen_labels)
    print(f"{OUTPUT.stat().st_size} bytes; {accuracy:.1%} right on {len(unseen)} held-out digits")


if __name__ == "__main__":
    main()

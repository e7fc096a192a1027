"""Downloads or exports the large float ONNX test models, each with an input in NAME.npz.

    uv run --no-project --with torch==2.13.0 --with transformers --with onnxscript \
        models/export_hugging_face.py FOLDER [NAME ...]

Both of PyTorch's exporters are used, since they write different graphs.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

SENTENCE = "A converter should give the same answer as the source, or say why it cannot."


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


def export(path, model, inputs, *, dynamo, dynamic_axes=None, **options):
    wrapped = FirstOutput(model, list(inputs), **options).eval()
    settings = {} if dynamo else {"opset_version": 17, "dynamic_axes": dynamic_axes}
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        torch.onnx.export(
            wrapped,
            tensors,
            path,
            input_names=list(inputs),
            output_names=["output"],
            dynamo=dynamo,
            **settings,
        )
    return inputs


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(repository):
    return dict(transformers.AutoTokenizer.from_pretrained(repository)(SENTENCE, return_tensors="np"))


def minilm(path, file="model.onnx"):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
    inputs = tokens("sentence-transformers/all-MiniLM-L6-v2")
    inputs["attention_mask"][:, -3:] = 0
    return inputs


def resnet50(path):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    batched = {"pixel_values": {0: "batch"}}
    return export(path, model, {"pixel_values": noise(1, 3, 224, 224)}, dynamo=False, dynamic_axes=batched)


def dinov2(path):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return export(path, model, {"pixel_values": noise(1, 3, 224, 224)}, dynamo=True)


def whisper_encoder(path):
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return export(path, model, {"input_features": noise(1, 80, 3000)}, dynamo=False)


def distilgpt2(path):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return export(path, model, tokens("distilbert/distilgpt2"), dynamo=True, use_cache=False)


def distilbert(path):
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repository)
    inputs = {name: tokens(repository)[name] for name in ("input_ids", "attention_mask")}
    return export(path, model, inputs, dynamo=False)


def resnet18(path):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    return export(path, model, {"pixel_values": noise(1, 3, 224, 224)}, dynamo=True)


MODELS = {
    "minilm": minilm,
    "minilm_quantized": lambda path: minilm(path, "model_quantized.onnx"),
    "resnet50": resnet50,
    "dinov2": dinov2,
    "whisper_encoder": whisper_encoder,
    "distilgpt2": distilgpt2,
    "distilbert": distilbert,
    "resnet18": resnet18,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        np.savez(folder / f"{name}.npz", **MODELS[name](folder / f"{name}.onnx"))

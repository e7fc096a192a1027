"""Arm's ML SDK for Vulkan as a judge: its scenario runner over the emulation layer and lavapipe."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

from tests.support.outside import judge, run_tool
from tests.support.tosa_judges import load_npy

_PACKAGES = "lib/python3.11/site-packages"


def sdk_tool(package, name):
    return judge("ml-sdk", f"{_PACKAGES}/{package}/binaries/bin/{name}")


def convert_with_arm(mlir_path, vgf_path, *options):
    run_tool(sdk_tool("model_converter", "model-converter"), "-i", mlir_path, "-o", vgf_path, *options)


def validate_spirv(binary):
    with tempfile.NamedTemporaryFile(suffix=".spv") as file:
        Path(file.name).write_bytes(binary)
        run_tool(judge("conda", "bin/spirv-val"), "--target-env", "vulkan1.3", file.name)


def _environment():
    layers = judge("ml-sdk", f"{_PACKAGES}/emulation_layer/deploy")
    manifests = layers / "share/vulkan/explicit_layer.d"
    return os.environ | {
        "VK_LAYER_PATH": f"{manifests}/VkLayer_Graph.json:{manifests}/VkLayer_Tensor.json",
        "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
        "LD_LIBRARY_PATH": str(layers / "lib"),
        "VK_DRIVER_FILES": str(next(judge("conda", "share/vulkan/icd.d").glob("lvp_icd*.json"))),
    }


def run_scenario(vgf_path, inputs, outputs, *options):
    """Runs the scenario that Arm's vgf_dump derives from the file.

    Arrays are as the graph holds them. `outputs` are the graph's values, which give their types.
    """
    scenario = json.loads(run_tool(judge("ml-sdk", "bin/vgf_dump"), "-i", vgf_path, "--scenario-template"))
    tensors = [resource["tensor"] for resource in scenario["resources"] if "tensor" in resource]
    sources, targets = ([tensor for tensor in tensors if key in tensor] for key in ("src", "dst"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scenario["resources"][0]["graph"]["src"] = str(Path(vgf_path).resolve())
        for tensor, array in zip(sources, inputs, strict=True):
            tensor["src"] = str(folder / f"{tensor['uid']}.npy")
            np.save(tensor["src"], np.array(array, order="C"))
        for tensor in targets:
            tensor["dst"] = str(folder / f"{tensor['uid']}.npy")
        (folder / "scenario.json").write_text(json.dumps(scenario))
        runner = sdk_tool("scenario_runner", "scenario-runner")
        run_tool(
            runner,
            "--scenario",
            folder / "scenario.json",
            "--log-level",
            "error",
            *options,
            env=_environment(),
        )
        results = zip(targets, outputs, strict=True)
        return [load_npy(Path(tensor["dst"]), value.dtype).reshape(value.shape) for tensor, value in results]

"""Random cases, as TFLite Micro can run them."""

import pickle
import tempfile
from pathlib import Path

import tosaport
from tests.frontends.tflite.cases import CASES, Draw
from tests.support.outside import judge, run_tool
from tosaport.frontends.options import LoadOptions
from tosaport.frontends.tflite import import_tflite


def micro_case(operator, variant, type, seed):
    """The program and the job for `run_micro`. TFLite Micro works out no shapes, so the file gets them."""
    draw = Draw(seed, operator, type, "tflite-micro")
    data, calls = draw.complete(CASES[operator, variant][0](draw))
    ports = import_tflite(memoryview(data), LoadOptions(match="tflite-micro")).interface.outputs
    for index, port in zip(draw.graph.outputs, ports, strict=True):
        draw.graph.tensors[index].shape = list(port.shape)
    data = draw.build()
    return tosaport.load(data, match="tflite-micro"), (data, len(ports), calls)


def run_micro(jobs):
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "jobs"), Path(folder, "results")
        given.write_bytes(pickle.dumps(jobs))
        run_tool(judge("micro"), Path(__file__).with_name("micro_driver.py"), given, results)
        return pickle.loads(results.read_bytes())

"""Vela's estimates for our TOSA of each quantized CNN, against those for the .tflite itself.

python -m benchmarks.tflite_vela [--for-device] [MODEL ...]
"""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

import tosaport
from tests.support.outside import judge, shared_model

MODELS = (
    "tiny_kws_int8", "tiny_resnet_int8", "tiny_vww_int8", "tiny_ad_int8", "person_detect_int8",
    "micro_speech_int8", "mbv2_int8", "mbv2_torch_int8",
)  # fmt: skip
DEVICES = ("ethos-u85-256", "ethos-u55-128")


def estimate(model, device):
    """Cycles and KiB of SRAM. Raises RuntimeError with Vela's words if it cannot compile the model."""
    with tempfile.TemporaryDirectory() as folder:
        command = [judge("vela", "bin/vela"), "--accelerator-config", device, "--output-dir", folder, model]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        summaries = list(Path(folder).glob("*summary*.csv"))
        if done.returncode or not summaries:
            raise RuntimeError((done.stdout + done.stderr).strip()[-300:])
        (row,) = csv.DictReader(summaries[0].read_text().splitlines())
    return float(row["cycles_total"]), float(row["sram_memory_used"])


def compare(name, device, for_device):
    """The estimates for the .tflite, and for our TOSA."""
    source = shared_model(name)
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, f"{name}.tosa")
        tosaport.load(source, target=device if for_device else None).save(converted)
        return estimate(source, device), estimate(converted, device)


def cells(name, device, for_device):
    try:
        (cycles, sram), (our_cycles, our_sram) = compare(name, device, for_device)
    except (RuntimeError, tosaport.UnsupportedError) as error:
        return [" ".join(str(error).split()), "", ""]
    return [f"{our_cycles:,.0f}", f"{our_cycles / cycles:.2f}", f"{our_sram / sram:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=(*MODELS, "tiny_resnet_a16w8"))
    parser.add_argument("--for-device", action="store_true", help="convert with --target DEVICE")
    arguments = parser.parse_args()
    print("| Model |", *(f"Cycles, {device} | Cycle ratio | SRAM ratio |" for device in DEVICES))
    print("|---|" + "--:|" * 3 * len(DEVICES))
    for name in arguments.models:
        row = [cell for device in DEVICES for cell in cells(name, device, arguments.for_device)]
        print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

"""tosaport beside its peers: python -m benchmarks [--only WORK,...] [MODEL...]

Run it from the project's root on a quiet machine. Each ratio is the peer's time over ours, so above 1 we
are ahead. A peer that fails on a model, or whose answer is wrong, is listed and left out of the means.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import peers
from benchmarks.rows import ROWS, WORK
from benchmarks.subject import Subject

TUNED_ON = [
    "micro_speech_int8",
    "tiny_kws_int8",
    "tiny_resnet_int8",
    "tiny_resnet_f32",
    "mbv2_int8",
    "deeplabv3_f32",
    "yunet",
    "yunet_qdq_i8",
    "ultraface_rfb320",
    "resnet50",
    "minilm",
    "distilgpt2",
]
CHOSEN_AFTER_TUNING = ["mbv1_025_u8", "mbv2_u8", "yamnet", "resnet18", "whisper_encoder", "distilbert"]


def measure(name, kinds_of_work):
    """Prints and yields each row's ratio."""
    with tempfile.TemporaryDirectory() as folder:
        subject = Subject(name, Path(folder))
        for kind in kinds_of_work:
            try:
                for row, ours, peer in WORK[kind](subject):
                    print(f"{name:20}{row.name:44}{ours:9.4f}{peer:9.4f}{peer / ours:8.2f}x", flush=True)
                    yield row, peer / ours
            except AssertionError as error:
                print(f"{name:20}{kind}: left out: {' '.join(str(error).split())[:200]}", flush=True)


def describe(ratios):
    if not ratios:
        return ""
    return f"{statistics.geometric_mean(ratios):.2f}x of {len(ratios)}, least {min(ratios):.2f}x"


def print_means(ratios):
    print(f"\n{'Geometric means':44}{'Tuned on':30}{'Chosen after tuning':30}Goal")
    for row in ROWS:
        groups = ratios[row, True], ratios[row, False]
        if any(groups):
            is_met = all(statistics.geometric_mean(group) >= row.goal for group in groups if group)
            verdict = f"{row.goal}x, {'met' if is_met else 'MISSED'}" if row.goal else ""
            print(f"{row.name:44}{describe(groups[0]):30}{describe(groups[1]):30}{verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*TUNED_ON, *CHOSEN_AFTER_TUNING])
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(WORK), help=",".join(WORK))
    arguments = parser.parse_args()
    peers.install()
    ratios = defaultdict(list)
    for name in arguments.models:
        for row, ratio in measure(name, arguments.only):
            ratios[row, name in TUNED_ON].append(ratio)
    print_means(ratios)


if __name__ == "__main__":
    main()

"""Writes a seeded sample of the graphs that TOSA's test generator knows. Runs in the judge's Python.

Usage: PER_KIND TEST_TYPE, then the arguments of `tosa_verif_build_tests`. That tool writes all of its
39,000 graphs, most of them pools, or none. This takes up to PER_KIND for each operator and each of its
types, kinds of data or ERROR_IF conditions.
"""

import random
import re
import sys
from collections import defaultdict
from contextlib import suppress

from jsonschema import ValidationError
from tosa_tools.generator import tosa_verif_build_tests as tool
from tosa_tools.generator.tosa_test_gen import TosaTestGen
from tosa_tools.generator.tosa_test_select import TosaTestSelect


def listed_tests(generator, args, operator, test_type):
    filters = {"shapeFilter": args.target_shapes, "rankFilter": args.target_ranks}
    if test_type == "positive":
        yield from generator.genOpTestList(operator, **filters)
        return
    # One condition that has no test in TOSA 1.0 would empty the operator's whole list.
    entry = generator.TOSA_OP_LIST[operator]
    for condition in entry.get("error_if_validators", ()):
        generator.TOSA_OP_LIST[operator] = {**entry, "error_if_validators": (condition,)}
        yield from generator.genOpTestList(operator, testType="negative", **filters)


def main(per_kind, test_type, *arguments):
    args = tool.parseArgs(list(arguments))
    generator = TosaTestGen(args, tool._get_tosa_version(args.tosa_version_str))
    kinds = defaultdict(list)
    for operator in list(generator.TOSA_OP_LIST):
        name = generator.getOperatorNameStr(operator)
        if re.fullmatch(args.filter, name):
            for test in listed_tests(generator, args, operator, test_type):
                if TosaTestSelect(test).isSupported(args.profile, args.extension):
                    kind = test.errorName or (str(test.dtypeList), str(test.argsDict.get("dg_type")))
                    kinds[name, kind].append(test)
    rng = random.Random(args.random_seed)
    for tests in kinds.values():
        for test in rng.sample(tests, min(int(per_kind), len(tests))):
            # The generator cannot make data for the few faulty graphs that have a size of 0.
            with suppress(ValidationError if test_type == "negative" else ()):
                generator.serializeTest(test)


if __name__ == "__main__":
    main(*sys.argv[1:])

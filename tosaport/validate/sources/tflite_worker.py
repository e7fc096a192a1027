"""The process that hosts TFLite interpreters, since their kernels abort on some valid data.

It runs as a script and imports nothing of tosaport. Requests and replies are pickles on its pipes.
"""

import os
import pickle
import signal
import warnings
from typing import Any

_RESOLVERS = {"reference": "BUILTIN_REF", "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "AUTO"}


class _Litert:
    def __init__(self, kernels: str, model: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        resolver = OpResolverType[_RESOLVERS[kernels]]
        self._interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
        self._interpreter.allocate_tensors()
        self._inputs = [details["index"] for details in self._interpreter.get_input_details()]
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]

    def run(self, arrays: list[Any]) -> list[Any]:
        for index, array in zip(self._inputs, arrays, strict=True):
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return [_read(self._interpreter.get_tensor, index) for index in self._outputs]


class _Micro:
    def __init__(self, model: bytes, arena_size: int, outputs: int) -> None:
        from tflite_micro.python.tflite_micro.runtime import Interpreter

        self._interpreter = Interpreter.from_bytes(model, arena_size=arena_size)
        self._outputs = range(outputs)

    def run(self, arrays: list[Any]) -> list[Any]:
        for index, array in enumerate(arrays):
            self._interpreter.set_input(array, index)
        self._interpreter.invoke()
        return [_read(self._interpreter.get_output, index) for index in self._outputs]


def _read(get: Any, index: int) -> Any:
    """None for a tensor that the runtime cannot hand to numpy, such as an empty one."""
    try:
        return get(index)
    except ValueError:
        return None


def _serve(request: tuple[Any, ...], hosted: dict[int, Any]) -> Any:
    action, key, dropped, *arguments = request
    for old in dropped:
        hosted.pop(old, None)
    if action == "run":
        return hosted[key].run(*arguments)
    kernels, model, arena_size, outputs = arguments
    hosted[key] = _Micro(model, arena_size, outputs) if kernels == "micro" else _Litert(kernels, model)
    return None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    # Whatever a kernel prints must not land among the replies.
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    hosted: dict[int, Any] = {}
    while requests.peek(1):
        request = pickle.load(requests)
        try:
            reply = True, _serve(request, hosted)
        except Exception as error:
            reply = False, str(error)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    main()

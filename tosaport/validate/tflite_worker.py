"""The process that hosts TFLite interpreters, since their kernels abort on some valid data.

It runs as a script and imports nothing of tosaport. Requests and replies are pickles on its pipes, and
the bytes of a reply's arrays follow it, straight from the interpreter's memory.
"""

import gc
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

_RESOLVERS = {"reference": "BUILTIN_REF", "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "AUTO"}


class _Litert:
    """`model` is a file's path or content. `kept` are tensors to give in place of its outputs."""

    def __init__(self, kernels: str, model: str | bytes, kept: list[int] | None = None) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self._interpreter = Interpreter(
            **{"model_path" if isinstance(model, str) else "model_content": model},
            experimental_op_resolver_type=OpResolverType[_RESOLVERS[kernels]],
            experimental_preserve_all_tensors=kept is not None,
        )
        self._interpreter.allocate_tensors()
        self._inputs = [details["index"] for details in self._interpreter.get_input_details()]
        self._outputs = kept or [details["index"] for details in self._interpreter.get_output_details()]

    def run(self, arrays: list[Any]) -> list[Any]:
        """The results are views of the interpreter's memory, which must go before the next run."""
        for index, array in zip(self._inputs, arrays, strict=True):
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return [_read(self._view, index) for index in self._outputs]

    def _view(self, index: int) -> Any:
        return self._interpreter.tensor(index)()


class _Micro:
    def __init__(self, model: bytes, arena_size: int, outputs: int) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self._interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_size)
        self._outputs = range(outputs)

    def run(self, arrays: list[Any]) -> list[Any]:
        for index, array in enumerate(arrays):
            self._interpreter.set_input(array, index)
        self._interpreter.invoke()
        return [_read(self._interpreter.get_output, index) for index in self._outputs]


def _read(get: Callable[[int], Any], index: int) -> Any:
    """None for a tensor that the runtime cannot hand to numpy, such as an empty one."""
    try:
        return get(index)
    except ValueError:
        return None


class _Server:
    """Its methods are the requests."""

    def __init__(self) -> None:
        import ai_edge_litert.interpreter  # now, while the parent is still busy

        self._version = str(ai_edge_litert.__version__)
        self._hosted: dict[int, _Litert | _Micro] = {}

    def version(self) -> str:
        return self._version

    def open(self, key: int, kernels: str, *arguments: Any) -> None:
        self._hosted[key] = _Micro(*arguments) if kernels == "micro" else _Litert(kernels, *arguments)

    def run(self, key: int, arrays: list[Any]) -> list[Any]:
        return self._hosted[key].run(arrays)

    def answer(self, dropped: list[int], request: str, *arguments: Any) -> tuple[bool, Any]:
        for key in dropped:
            self._hosted.pop(key, None)
        try:
            return True, getattr(self, request)(*arguments)
        except Exception as error:
            return False, str(error)


def _send(reply: tuple[bool, Any], stream: BinaryIO) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
    contents = [buffer.raw() for buffer in buffers]
    pickle.dump((pickled, list(map(len, contents))), stream)
    stream.writelines(contents)
    stream.flush()


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and few cycles
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    # Whatever a kernel prints must not land among the replies.
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # the user may have used up their share of large pipes
            fcntl.fcntl(replies, fcntl.F_SETPIPE_SZ, 1 << 20)
    server = _Server()
    while requests.peek(1):
        _send(server.answer(*pickle.load(requests)), replies)
    os._exit(0)  # nothing here is worth the time that Python takes to tidy up


if __name__ == "__main__":
    main()

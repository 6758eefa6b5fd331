"""A function that is given as an object: its hash and its pickle, with the closures and globals that it uses."""

import contextlib
import copyreg
import hashlib
import random
import sys
import threading
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from shoal.reference.function.files import is_users_module

# Their state is renewed in each process, and so decides nothing.
GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
# Attributes that say where code lies or how to run it, and not what it answers.
_INCIDENTAL = {
    *("__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__", "__loader__", "__path__"),
    *("__slotnames__", "__spec__", "__warningregistry__", "__weakref__", "_abc_impl"),
}
_HINTS = ("cost", "parallel")

_pickling = threading.Lock()


def object_digest(thing: Any) -> str:
    """A SHA-256 that is the same in every process. A pickle's is not, as it holds file names, ids and sets' orders."""
    digest, seen, waiting = hashlib.sha256(), dict[int, tuple[int, Any]](), [thing]
    while waiting:
        item = waiting.pop()
        if type(item) in (int, float, complex, bool, str, type(None)):
            digest.update(f"{item!r},".encode(errors="backslashreplace"))
        elif type(item) is bytes:
            digest.update(b"%d:" % len(item) + item)
        elif id(item) in seen:
            digest.update(b"@%d," % seen[id(item)][0])
        else:
            if not isinstance(item, tuple | frozenset):  # whether equal constants are one object is up to the compiler
                seen[id(item)] = len(seen), item
            parts = _parts(item)
            digest.update(f"{type(item).__qualname__}[{len(parts)}]".encode())
            waiting += parts
    return digest.hexdigest()


def _parts(item: Any) -> list[Any]:
    """What an object consists of. A library's code is known by its name alone."""
    if type(item) in (list, tuple):
        return list(item)
    if type(item) is dict:
        return list(item.items())
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_exceptiontable]
    if isinstance(item, ModuleType):
        return [item.__name__, *(_attributes(item) if is_users_module(item) else ())]
    if isinstance(item, type):
        return [item.__qualname__, *((item.__bases__, *_attributes(item)) if _is_users(item) else ())]
    if isinstance(item, FunctionType):
        return _function_parts(item)
    if isinstance(item, MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, GENERATORS):
        return []
    with contextlib.suppress(Exception):  # an open file or a lock has no content to tell
        if isinstance(item, CellType):
            return [item.cell_contents]
        if hasattr(item, "__wrapped__") and not _is_users(type(item)):  # a cache or a compiler around a function
            return [item.__wrapped__]
        if hasattr(item, "detach") and hasattr(item, "numpy"):  # a tensor's pickle holds its address
            return [item.detach().cpu().double().numpy()]
        reduce = copyreg.dispatch_table.get(type(item))
        reduced = reduce(item) if reduce else item.__reduce_ex__(4)
        return [reduced] if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]
    return []


def _function_parts(function: FunctionType) -> list[Any]:
    scope = function.__globals__
    if scope.get("__name__") in sys.modules and not is_users_module(sys.modules[scope["__name__"]]):
        return [function.__module__, function.__qualname__, function.__closure__]
    used = [(name, scope[name]) for name in sorted(_names(function.__code__)) if name in scope.keys() - _INCIDENTAL]
    attributes = [pair for pair in _attributes(function) if pair[0] not in _HINTS]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, function.__closure__, used, attributes]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _attributes(item: Any) -> list[tuple[str, Any]]:
    return [(name, vars(item)[name]) for name in sorted(vars(item).keys() - _INCIDENTAL)]


def _is_users(kind: type) -> bool:
    return is_users_module(sys.modules.get(kind.__module__))


def pickle_by_value(thing: Any) -> bytes | None:
    """With the user's modules as they are in memory, which may not be as they are on the disk. None if it has none."""
    import cloudpickle

    with _pickling, contextlib.ExitStack() as stack:
        for name in sys.modules.keys() - cloudpickle.list_registry_pickle_by_value():
            module = sys.modules[name]
            if is_users_module(module) and module.__name__ == name and getattr(module, "__file__", "").endswith(".py"):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(thing))
        except Exception:  # each type has its own
            return None

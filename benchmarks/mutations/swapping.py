"""Puts the code of an edited copy of a module in place of the module's own."""

import gc
import importlib
import types
from collections import defaultdict


def swap(module, file):
    """Give each function and method of the module the code of its namesake in `file`."""
    codes, pending = defaultdict(list), [compile(file.read_text(), str(file), "exec")]
    while pending:
        code = pending.pop()
        codes[code.co_qualname].append(code)
        pending += [part for part in code.co_consts if isinstance(part, types.CodeType)]
    # A property and its setter share a name, so namesakes are paired from the last one back.
    for namesakes in codes.values():
        namesakes.sort(key=lambda code: code.co_firstlineno)
    for function in sorted(functions_of(module), key=lambda own: -own.__code__.co_firstlineno):
        name = function.__code__.co_qualname
        if "<" not in name and codes[name]:  # a closure or a lambda comes with its outer function
            function.__code__ = codes[name].pop()


def functions_of(module):
    names, was_frozen = vars(importlib.import_module(module)), gc.get_freeze_count()
    gc.unfreeze()  # or it lists none of them
    found = [own for own in gc.get_referrers(names) if type(own) is types.FunctionType]
    if was_frozen:
        gc.freeze()
    return found

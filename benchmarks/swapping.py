"""Puts the code of an edited copy of a module in place of the module's own."""

import gc
import importlib
import types


def swap(module, edited):
    """Return each function that was changed, with its code before."""
    original = importlib.import_module(module).__file__
    codes, pending = {}, [compile(edited.read_text(), str(edited), "exec")]
    while pending:
        code = pending.pop()
        codes[code.co_qualname, code.co_firstlineno] = code
        pending += [part for part in code.co_consts if isinstance(part, types.CodeType)]
    gc.unfreeze()  # or it lists none of the functions
    functions = (found for found in gc.get_objects() if type(found) is types.FunctionType)
    before = {own: own.__code__ for own in functions if own.__code__.co_filename == original}
    for function, code in before.items():
        function.__code__ = codes.get((code.co_qualname, code.co_firstlineno), code)
    return before

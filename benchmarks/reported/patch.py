"""A candidate's patch. It runs the functions of `edited.py`, beside it, that differ from those of
the model's own file."""

import inspect
import types
from pathlib import Path


def _codes(path):
    found, pending = {}, [compile(Path(path).read_text(), str(path), "exec")]
    while pending:
        code = pending.pop()
        found[code.co_qualname] = code
        pending += [part for part in code.co_consts if isinstance(part, types.CodeType)]
    return found


def patch(model):
    home = inspect.getmodule(type(model))
    own, edited = _codes(home.__file__), _codes(Path(__file__).with_name("edited.py"))
    changed = {name for name in own if own[name] != edited.get(name)}
    names = dict(vars(home))

    def rebuilt(function):
        function = inspect.unwrap(function)
        code, closure = edited[function.__qualname__], function.__closure__
        return types.FunctionType(code, names, None, function.__defaults__, closure)

    functions = {name: names[name] for name in changed if inspect.isfunction(names.get(name))}
    names |= {name: rebuilt(function) for name, function in functions.items()}
    for module in model.modules():
        for name, method in inspect.getmembers(type(module), inspect.isfunction):
            code = own.get(method.__qualname__) if method.__module__ == home.__name__ else None
            if code and (code.co_qualname in changed or functions.keys() & set(code.co_names)):
                setattr(module, name, types.MethodType(rebuilt(method), module))
        for name, value in list(vars(module).items()):
            if inspect.isfunction(value) and value in functions.values():
                setattr(module, name, names[value.__name__])

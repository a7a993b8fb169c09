"""Records the sublayers of a PyTorch candidate, operation by operation."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn

from maxparity.candidate.pytorch.runner import TorchModel
from maxparity.records.plan import Port
from maxparity.records.tape import ModuleToRecord
from maxparity.reference.load.hooks import hidden_of
from maxparity.reference.replay.frames import modelling_file, source_of
from maxparity.reference.replay.tape import Recorder
from maxparity.reference.replay.unfused_attention import OpenAttention


def attach_to_modules(
    model: TorchModel, wanted: Sequence[ModuleToRecord], port: Port | None, stack: ExitStack
) -> list[Recorder]:
    """Return a recorder for each. They record the next pass, if `stack` lasts that long."""
    homes = [str(port.snapshot.parent)] if port else []
    locate = partial(source_of, homes=[*homes, modelling_file(model.model)])

    def enter(recorder: Recorder, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        recorder.add_input(hidden_of((args, kwargs)))
        recorder.__enter__()

    def leave(recorder: Recorder, *_: Any) -> None:
        recorder.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    stack.enter_context(OpenAttention())
    recorders = [Recorder(locate) for _ in wanted]
    for recorder, sublayer in zip(recorders, wanted, strict=True):
        module = model.structure.modules[sublayer.site]
        hooks = (
            module.register_forward_pre_hook(partial(enter, recorder), with_kwargs=True),
            module.register_forward_hook(partial(leave, recorder), always_call=True),
        )
        for hook in hooks:
            stack.callback(hook.remove)
    return recorders

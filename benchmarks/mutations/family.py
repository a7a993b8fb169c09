"""A family's seeded checkpoint, and what ports compute on it. Every port loads in this process."""

import copy
import random
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from max.pipelines.lib._hf_config import _config_cache
from max.pipelines.lib.arch_lookup import ARCH_LOOKUP

from benchmarks.copied_port import copy_architecture
from benchmarks.mutations.swapping import functions_of
from benchmarks.running import AllHere, run_plan
from benchmarks.traced import settings_of
from maxparity.candidate.options import DUMPED
from maxparity.candidate.traced.runner import load_traced
from maxparity.compare.measure.metrics import relative_error
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.serving import Request, Scenario
from maxparity.records.taps import LOGITS
from maxparity.serving.decoding.scheduler import play_tapped

# A row of benchmarks/traced.py that passes -> MAX's package for it
FAMILIES = {
    "llama": "llama3",
    "llama+v3": "llama3_modulev3",
    "llama+tp": "llama3",
    "olmo2+v3": "olmo2_modulev3",
    "olmo3": "olmo3",
    "gemma3": "gemma3",
    "gpt_oss": "gpt_oss",
    "gpt_oss+v3": "gpt_oss_modulev3",
    "qwen3_moe+tp": "qwen3",
    "hy_v3": "hy_v3",
    "deepseek_v2": "deepseekV2",
    "lfm2": "lfm2",
    "qwen3_5": "qwen3_5",
    "qwen2_5_vl": "qwen2_5vl",
}
SOUND_WITH = {"lfm2": {"enable_prefix_caching": False}}  # or each edit would be a second fault
UNEDITED = "unedited"  # the name of the port that is a plain copy
TOKENS = {name: random.Random(name).choices(range(20, 400), k=200) for name in ("a", "b")}
STEPS = [
    Scenario(condition="incremental_decode", requests=[Request(probe="a", prompt=60, steps=3)]),
    Scenario(condition="chunked_prefill", requests=[Request(probe="b", prompt=12, chunk=7)]),
    Scenario(
        condition="ragged_decode",
        requests=[Request(probe="b", prompt=9, steps=1), Request(probe="a", prompt=14, steps=2)],
        prefill_together=True,
        decode_together=True,
    ),
]


class Family:
    def __init__(self, name, folder, package=None, **changes):
        """`name` is a row of benchmarks/traced.py, and `changes` are made to its config."""
        self.name, self.folder, self.changes = name, folder, changes
        self.package, self._is_validated = package or FAMILIES[name], False
        self.home = folder / "mutations" / name
        self.settings = settings_of(name, folder, **changes)
        self.settings["max_args"] |= SOUND_WITH.get(name, {})
        self.checkpoint = Path(self.settings["model"])

    def copy(self):
        return copy_architecture(self.package, self.home / "ports" / UNEDITED)

    def validate(self, unedited, swapped=None):
        """Store the run of the control, which in this process would meet a faulty port's code."""
        if not self._is_validated:
            with self.planned(unedited, swapped) as plan:
                run_plan(plan, "validate_comparator", AllHere())
        self._is_validated = True

    @contextmanager
    def planned(self, port, swapped=None):
        """Afterwards Python and MAX have forgotten the port, and `swapped` has its own code."""
        paths, own_code = list(sys.path), _code_of(swapped) if swapped else {}
        places = {"custom_architectures": str(port), "out": str(self.home / "out" / port.name)}
        registered = {name: copy.copy(table) for name, table in vars(ARCH_LOOKUP).items()}
        try:
            yield resolve(parse_config(self.settings | places))
        finally:
            sys.path[:] = paths
            vars(ARCH_LOOKUP).update(registered)
            _config_cache.clear()  # a port may have changed the config that MAX keeps
            for module in [name for name in sys.modules if name.partition(".")[0] == port.name]:
                del sys.modules[module]
            for function, code in own_code.items():
                function.__code__ = code

    @contextmanager
    def loaded(self, port, swapped=None, verifies=False):
        """MAX takes seconds to verify a custom op that it has not met before."""
        with (
            self.planned(port, swapped) as plan,
            load_traced(plan.candidate, DUMPED, self.home / "widened", not verifies) as model,
        ):
            yield model

    def passes_of(self, port, swapped=None):
        with self.loaded(port, swapped) as model:
            return list(passes(model))


@cache
def _code_of(module):
    return {function: function.__code__ for function in functions_of(module)}


def passes(model):
    """Yield the taps and logits of one long prefill, and then of each pass of STEPS."""
    taps = {}
    model.visit = lambda tap, rows: taps.update({tap.name: rows})
    logits = model.prefill(TOKENS["a"])
    yield taps | {LOGITS: logits}
    for scenario in STEPS:
        for rows, taps in play_tapped(model, scenario, TOKENS):
            yield from (taps | {LOGITS: row.logits[None]} for row in rows)


def differs(found, right, limit):
    """Say whether some token's relative error is above the limit."""
    if found.shape != right.shape:
        return True
    return not (relative_error(found, right) <= limit).all()

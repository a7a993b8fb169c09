"""Checks MAX's built-in text architectures on a CPU, on tiny seeded checkpoints.

    python -m benchmarks.sweep [--compile always] [NAME ...]

A right graph costs one compile, and `--compile always` adds one with taps to every row.
Every stage is stored, so an interrupted run resumes.
"""

import argparse
import re
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.running import run_stages
from maxparity.api import open_run
from maxparity.errors import MaxparityError
from maxparity.pipeline.report import write_reports
from maxparity.plan.settings.config import DEFAULT_MODEL
from maxparity.records.results import Comparison
from maxparity.records.sites import name_sites
from maxparity.reference.probe.probing import PLAIN_ENGLISH
from maxparity.store.tables import read_result

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.08,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.1,
    "logits_scaling": 2.0,
}
MAMBA = {"hidden_size": 64, "intermediate_size": 128, "state_size": 4, "num_hidden_layers": 4}
# MAX's name -> the model type, and what its config changes
ARCHITECTURES = {
    "qwen2": ("qwen2", {}),
    "lfm2": (
        "lfm2",
        {"layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False},
    ),
    "mamba": ("mamba", MAMBA),
    "plain_mamba": ("mamba", MAMBA),
    "olmo2": ("olmo2", {}),
    "phi3": ("phi3", {"original_max_position_embeddings": 512}),
    "llama3_modulev3": ("llama", {}),
    "granite": ("granite", MULTIPLIERS),
    "llama3": ("llama", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "olmo": ("olmo", {"clip_qkv": 2.0}),
    "granite_modulev3": ("granite", MULTIPLIERS),
    "olmo_modulev3": ("olmo", {"clip_qkv": 2.0}),
    "olmo2_modulev3": ("olmo2", {}),
    "phi3_modulev3": ("phi3", {"original_max_position_embeddings": 512}),
}


def seeded(folder, model_type, small_vocabulary=False, **changes):
    """Norms of ones and biases of zeros would hide faults, so they are moved."""
    if not (folder / "tokenizer.json").exists():
        torch.manual_seed(0)
        tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
        if small_vocabulary:
            tokenizer = tokenizer.train_new_from_iterator([PLAIN_ENGLISH], 512)
        config = AutoConfig.for_model(
            model_type, **SIZES | {"vocab_size": len(tokenizer)} | changes
        )
        model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
        for parameter in (p for p in model.parameters() if p.ndim == 1):
            parameter += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folder


def check(name, folder, compiling, flags=()):
    """Return the row's cells. If flags of `max serve` cure a fault, it is checked with them too."""
    model_type, changes = ARCHITECTURES[name]
    home = folder / "sweep" / name
    settings = {"model": str(seeded(home / "model", model_type, **changes)), "devices": "cpu"}
    settings |= {"out": str(home / "cured" if flags else home), "store": str(folder / "store")}
    settings["compile"] = compiling
    pairs = (flag.partition("=") for flag in flags)
    settings |= {"check_text": False, "max_args": {key: value or None for key, _, value in pairs}}
    if name.endswith("modulev3"):
        settings["max_args"]["prefer_module_v3"] = True
    if (port := Path(__file__).with_name(name)).is_dir():
        settings["custom_architectures"] = str(port)
    try:
        verdict, _ = write_reports(run_stages(settings))
    except MaxparityError as error:
        return ["", "", f"cannot run: {_last_error(str(error))}"]
    run = open_run(settings["out"])
    found = read_result(run.entry("compare"), Comparison)
    causes = [f"{f.cause} ({f.status}) {name_sites(f.sites)}".strip() for f in verdict.findings]
    result = "; ".join([verdict.verdict, *causes])
    if cures := sorted({f.option for f in verdict.findings if f.option} - set(flags)):
        result += (
            f". With {' '.join(cures)}: {check(name, folder, compiling, [*flags, *cures])[-1]}"
        )
    coverage = f"{found.sublayers - len(found.unmatched)} of {found.sublayers}"
    return [len(run.taps("candidate")), coverage, result]


def _last_error(message):
    errors = re.findall(r"^\s*\w*Error: .*", message, re.MULTILINE)
    return (errors[-1] if errors else message.splitlines()[0]).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    parser.add_argument("--compile", choices=["auto", "always"], default="auto")
    arguments = parser.parse_args()
    print("| Architecture | Taps | Sublayers matched | Verdict |")
    for name in arguments.names or ARCHITECTURES:
        cells = [name, *check(name, arguments.folder.absolute(), arguments.compile)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

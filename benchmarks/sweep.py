"""Checks MAX's built-in text architectures on a CPU, on tiny seeded checkpoints.

    python -m benchmarks.sweep [NAME ...]

Each costs two compiles. Every stage is stored, so an interrupted run resumes.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from maxparity.api import open_run
from maxparity.errors import MaxparityError
from maxparity.plan.config import DEFAULT_MODEL
from maxparity.records.naming import name_sites
from maxparity.records.results import Comparison
from maxparity.reference.probes import PLAIN_ENGLISH
from maxparity.report.write import write_reports
from maxparity.store.tables import read_result
from maxparity.workflow.direct import run_stages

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
# MAX's name -> the model type, and what its config changes
ARCHITECTURES = {
    "qwen2": ("qwen2", {}),
    "lfm2": (
        "lfm2",
        {"layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False},
    ),
    "mamba": ("mamba", {"state_size": 16, "intermediate_size": 256}),
    "olmo2": ("olmo2", {}),
    "phi3": ("phi3", {"original_max_position_embeddings": 512}),
    "llama3_modulev3": ("llama", {}),
    "granite": ("granite", MULTIPLIERS),
    "llama3": ("llama", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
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


def check(name, folder):
    model_type, changes = ARCHITECTURES[name]
    model = str(seeded(folder / "sweep" / name / "model", model_type, **changes))
    settings = {"model": model, "devices": "cpu", "check_text": False}
    settings |= {"out": str(folder / "sweep" / name), "store": str(folder / "store")}
    if name.endswith("modulev3"):  # as its own control, it saves a compile
        settings |= {"max_args": {"prefer_module_v3": True}, "control_model": model}
    try:
        verdict, _ = write_reports(run_stages(settings))
    except MaxparityError as error:
        return ["", "", f"cannot run: {' '.join(str(error).split())[-400:]}"]
    run = open_run(settings["out"])
    found = read_result(run.entry("compare"), Comparison)
    causes = [f"{f.cause} ({f.status}) {name_sites(f.sites)}".strip() for f in verdict.findings]
    coverage = f"{found.sublayers - len(found.unmatched)} of {found.sublayers}"
    return [len(run.taps("candidate")), coverage, "; ".join([verdict.verdict, *causes])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    print("| Architecture | Taps | Sublayers matched | Verdict |")
    for name in arguments.names or ARCHITECTURES:
        cells = [name, *check(name, arguments.folder.absolute())]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

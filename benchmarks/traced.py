"""Judges MAX's stock GPU architectures from their traced graphs, on seeded checkpoints.

    python -m benchmarks.traced [NAME ...]

Each runs in bfloat16 on one pretend GPU and on two. Nothing is compiled, and every stage is
stored, so an interrupted run resumes.
"""

import argparse
from pathlib import Path

from benchmarks.sweep import seeded
from maxparity.api import open_run
from maxparity.errors import InputError
from maxparity.records.naming import name_sites
from maxparity.records.results import Accumulated
from maxparity.report.write import write_reports
from maxparity.store.layout import ACCUMULATED
from maxparity.store.tables import read_records
from maxparity.workflow.direct import run_stages

SIZES = {"num_hidden_layers": 2, "hidden_size": 256, "head_dim": 64, "dtype": "bfloat16"}
WINDOWS = {"sliding_window": 48, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "rope_theta": 150000.0}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
GPT_OSS = WINDOWS | {"num_local_experts": 8, "num_experts_per_tok": 2}
# The row's name -> the model type, and what its config changes
MODELS = {
    "llama": ("llama", {}),
    "llama_float32_checkpoint": ("llama", {"dtype": "float32"}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3_moe_unnormalised": ("qwen3_moe", EXPERTS | {"norm_topk_prob": False}),
    "gemma3": ("gemma3_text", WINDOWS | {"query_pre_attn_scalar": 64, "sliding_window_pattern": 2}),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral_window": ("mistral", {"sliding_window": 48}),
    "olmo3": ("olmo3", WINDOWS | {"rope_parameters": YARN}),
    "olmo3_unscaled": ("olmo3", WINDOWS | {"rope_parameters": YARN | {"factor": 1.0}}),
    "gpt_oss": ("gpt_oss", GPT_OSS | {"rope_parameters": YARN | {"truncate": False}}),
    "gpt_oss_truncated": ("gpt_oss", GPT_OSS | {"rope_parameters": YARN | {"truncate": True}}),
}


def settings_of(name, devices, folder):
    model_type, changes = MODELS[name]
    home = folder / "traced" / name
    return {
        "model": str(seeded(home / "model", model_type, True, **SIZES | changes)),
        "devices": devices,
        "encoding": "bfloat16",
        "compile": "never",
        "out": str(home / devices.replace(":", "-")),
        "store": str(folder / "store"),
    }


def check(name, devices, folder):
    """Return the row's cells."""
    settings = settings_of(name, devices, folder)
    try:
        verdict, _ = write_reports(run_stages(settings))
    except InputError as error:
        return ["", "", f"refused: {' '.join(str(error).split())[:200]}"]
    if not verdict.checked or verdict.verdict.endswith("broken"):
        return ["", "", verdict.summary]
    table = open_run(settings["out"]).entry("compare") / ACCUMULATED
    findings = [
        f"{f.cause} ({f.status}) {name_sites(f.sites)}"
        + (f" at {f.source.file}:{f.source.line}" if f.source else "")
        for f in verdict.findings
    ]
    states = ", ".join(verdict.checked[c] for c in ("traced_graph", "decoding", "tokenizer"))
    return [f"{read_records(table, Accumulated)[-1].error:.0e}", states, "; ".join(findings)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--devices", nargs="+", default=["gpu", "gpu:0,1"])
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    print("| Model | Devices | Logits | Graph, decoding, tokenizer | Findings |")
    for devices in arguments.devices:
        for name in arguments.names or MODELS:
            cells = [name, devices, *check(name, devices, arguments.folder.absolute())]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

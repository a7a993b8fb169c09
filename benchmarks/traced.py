"""Judges MAX's stock architectures from their traced graphs, on seeded checkpoints.

    python -m benchmarks.traced [GROUP or ROW ...]

A row is a checkpoint of `benchmarks/families.py`, and then any of these, joined by `+`: a scheme of
`benchmarks/schemes.py`, `v3` for ModuleV3, `mended`, a kind of parallelism, and a GPU. For example,
`deepseek_v3+fp8+dp_ep+b200`. Only single ops are compiled. Each stage is stored, so it resumes.
"""

import argparse
from contextlib import closing
from pathlib import Path

from benchmarks.families import FAMILIES, VARIANTS, seeded
from benchmarks.mended import mended
from benchmarks.running import run_plan
from benchmarks.schemes import SCHEMES, quantised
from maxparity.api import open_run
from maxparity.errors import MaxparityError
from maxparity.pipeline.report import write_reports
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.coverage import WITH_NO_CHECK
from maxparity.records.results import Accumulated, Comparison
from maxparity.records.sites import name_sites
from maxparity.store.layout import ACCUMULATED
from maxparity.store.tables import read_records

# On two GPUs: tensor, data and expert parallelism.
PARALLEL = {
    "tp": {},
    "dp": {"data_parallel_degree": 2},
    "tp_ep": {"ep_size": 2},
    "dp_ep": {"ep_size": 2, "data_parallel_degree": 2},
    "allreduce_ep": {"ep_size": 2, "ep_use_allreduce": True},
}
GROUPS = {
    "text": """
        llama llama+v3 granite granite+v3 phi3 phi3+v3 olmo+cpu olmo+v3 olmo2 olmo2+v3 olmo3
        qwen2 qwen3 qwen3_moe qwen3_5 mistral gemma3 gemma3+v3 gpt_oss gpt_oss+v3 lfm2 mamba+cpu
        nemotron_h nemotron_h+v3 llama4 llama4_multimodal hy_v3 laguna minimax_m2+fp8+tp
        deepseek_v2 deepseek_v2+v3 deepseek_v3 deepseek_v3+v3 deepseek_v32+fp8+b200
        deepseek_v32+fp8+v3+b200 glm_moe_dsa+fp8+b200 glm_moe_dsa+fp8+v3+b200 laguna+mended
        gemma3+v3+mended""",
    "multimodal": """
        gemma3_multimodal gemma3_multimodal+v3 gemma4 gemma4+v3 mistral3 pixtral idefics3
        qwen2_5_vl qwen3_vl qwen3_vl_moe qwen3_5_multimodal""",
    "parallel": """
        llama+tp llama+dp qwen2+tp qwen3+tp qwen3+dp qwen3_moe+tp qwen3_moe+dp_ep qwen3_5+tp
        mistral+tp gemma3+tp gpt_oss+tp nemotron_h+v3+tp hy_v3+tp_ep minimax_m2+fp8+tp_ep
        minimax_m2+fp8+dp_ep deepseek_v2+tp deepseek_v3+tp_ep deepseek_v3+dp_ep
        deepseek_v3+allreduce_ep deepseek_v3+v3+tp deepseek_v3+v3+dp_ep deepseek_v32+fp8+dp_ep+b200
        glm_moe_dsa+fp8+tp_ep+b200 gemma3_multimodal+tp gemma4+tp mistral3+tp qwen2_5_vl+tp
        qwen3_vl+tp qwen3_vl_moe+tp""",
    "quantised": """
        llama+fp8_rows llama+fp8_static llama+fp8_rows+mi300x llama+nvfp4+b200 llama+gptq
        llama+gptq_ordered qwen3_moe+fp8 llama4+fp8_rows_mlp gpt_oss+mxfp4 gpt_oss+mxfp4+b200
        gpt_oss+mxfp4+mi300x deepseek_v3+fp8 deepseek_v3+fp8+dp_ep deepseek_v3+fp8+b200
        deepseek_v3+fp8+mi300x
        deepseek_v3+nvfp4_latent+tp_ep+b200 minimax_m2+nvfp4+tp+b200""",
    "faults": """
        llama_float32_checkpoint qwen3_moe_unnormalised mistral_window olmo_clipped+cpu
        olmo2_epsilon olmo3_yarn gpt_oss_untruncated deepseek_v2_yarn nemotron_h_clamped
        nemotron_h_chunked glm_moe_dsa_sparse+fp8+b200 phi3_longrope""",
}


def settings_of(row, folder, **changes):
    """The kernels are waived, for the benchmarks that plant faults in these models."""
    name, *words = row.split("+")
    family = (FAMILIES | VARIANTS)[name].changed(**changes)
    if "q_lora_rank" in family.text and {"tp", "tp_ep", "allreduce_ep"} & set(words):
        # Each GPU keeps as many latent heads as its kernel needs.
        name, family = (
            f"{name}_wide",
            family.changed(num_attention_heads=32, num_key_value_heads=32),
        )
    model = seeded(folder / "models" / name, family)
    settings = {
        "devices": "gpu",
        "compile": "never",
        "max_args": {},
        "waive": [*WITH_NO_CHECK, "kernels"],
    }
    for word in words:
        if word in SCHEMES:
            model = quantised(model, model.with_name(f"{name}+{word}"), word)
        elif word in PARALLEL:
            settings["devices"] = "gpu:0,1"
            settings["max_args"] |= PARALLEL[word]
        elif word == "mended":
            settings |= mended(model)
        elif word == "v3":
            settings["max_args"]["prefer_module_v3"] = True
        else:
            settings["devices" if word == "cpu" else "gpu_type"] = word
    places = {"model": model, "out": folder / "traced" / row, "store": folder / "store"}
    return {key: str(path) for key, path in places.items()} | settings


def _logits_error(compared):
    return f"{read_records(compared / ACCUMULATED, Accumulated)[-1].error:.0e}"


def check(row, folder, workers, skips_decoding):
    """Return the row's cells."""
    settings = settings_of(row, folder) | {"waive": [*WITH_NO_CHECK]}
    try:
        plan = resolve(parse_config(settings))
        if skips_decoding:
            route = run_plan(plan, "compare", workers)
            if "compare" in route.stages() and route.result("compare", Comparison).agrees:
                return [_logits_error(route.entry("compare").path), "passed, not run", ""]
        verdict, _ = write_reports(run_plan(plan, pool=workers))
    except MaxparityError as error:
        return ["", "", f"refused: {' '.join(str(error).split())[:300]}"]
    if not verdict.checked or verdict.verdict.endswith("broken"):
        return ["", "", verdict.summary]
    error = _logits_error(open_run(settings["out"]).entry("compare"))
    findings = [
        f"{f.cause} ({f.status}) {name_sites(f.sites)}"
        + (f" at {f.source.file}:{f.source.line}" if f.source else "")
        for f in verdict.findings
    ]
    states = ", ".join(verdict.checked[c] for c in ("traced_graph", "decoding", "tokenizer"))
    states += "".join(f", {row.state}" for row in verdict.coverage if row.aspect == "kernels")
    doubt = "" if verdict.gates["check_graph"] else verdict.summary
    return [
        error,
        states,
        "; ".join(findings) or doubt,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GROUPS))
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    parser.add_argument("--no-decoding", action="store_true", help="Stop if every site agrees.")
    arguments = parser.parse_args()
    print("| Row | Logits | Graph, decoding, tokenizer, kernels | Findings |")
    rows = [row for name in arguments.names for row in GROUPS.get(name, name).split()]
    with closing(ProcessPool()) as workers:
        for row in rows:
            cells = check(row, arguments.folder.absolute(), workers, arguments.no_decoding)
            print(f"| {' | '.join([row, *cells])} |", flush=True)


if __name__ == "__main__":
    main()

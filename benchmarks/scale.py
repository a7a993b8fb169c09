"""Measures `maxparity compare` on large dumps, and the memory of a run on a large checkpoint.

python -m benchmarks.scale compare    needs 9 GB of disk; Polygraphy is timed if installed
python -m benchmarks.scale memory     a generated checkpoint of ten times the default model
python -m benchmarks.scale whole      the reference and the traced graph of it, and of a tenth of it
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

from maxparity.compare.judge.standalone import compare_folders
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.store.dumps.tensors import DumpWriter

FOLDER = Path("results/benchmark/scale").absolute()
TOKENS, WIDTH, LAYERS = 2048, 4096, 60  # 2.01 GB a side
COMMAND = [sys.executable, "-c", "from maxparity.cli import main; main()"]
BUILD = """
import sys
from pathlib import Path
from maxparity.records.plan import Plan
from benchmarks.running import route_of
from maxparity.pipeline.build import build
from maxparity.pipeline.workers.pool import ProcessPool
out = Path(sys.argv[1])
route = route_of(Plan.model_validate_json((out / "plan.json").read_bytes()))
build(route, sys.argv[2], out / "log", ProcessPool(looks_ahead=False))
"""


def peak(command, read):
    """Run a command. Return its seconds, and the highest `read` of any of its processes in MB."""
    started, highest = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(child.pid)
                highest = max(
                    highest, *(read(p.memory_info()) for p in [root, *root.children(True)])
                )
            time.sleep(0.05)
    assert child.returncode == 0, command
    return time.perf_counter() - started, highest / 1e6


def write_sides(folder, layers):
    if (folder / "b/index.parquet").exists():
        return
    base, noise = np.random.default_rng(0).standard_normal((2, TOKENS, WIDTH), np.float32)
    for side, rows in (("a", base), ("b", base + 1e-6 * noise)):
        (folder / f"{side}-npy").mkdir(parents=True, exist_ok=True)
        with DumpWriter(folder / side) as writer:
            for n in range(layers):
                writer.add("prompt", f"layer_{n}", layer := rows * np.float32(1 + n / 7))
                np.save(folder / f"{side}-npy/layer_{n}.npy", layer)


def plain_numpy(folder):
    for path in (folder / "a-npy").iterdir():
        a, b = (np.load(p).astype(np.float64).ravel() for p in (path, folder / "b-npy" / path.name))
        gap = np.abs(a - b)
        yield a @ b / (np.linalg.norm(a) * np.linalg.norm(b)), gap.mean(), gap.max()


def polygraphy(folder):
    from polygraphy.comparator import CompareFunc, IterationResult  # noqa: PLC0415
    from polygraphy.logger import G_LOGGER  # noqa: PLC0415

    G_LOGGER.module_severity = G_LOGGER.ERROR
    for path in (folder / "a-npy").iterdir():
        sides = (IterationResult({"x": np.load(p)}) for p in (path, folder / "b-npy" / path.name))
        yield CompareFunc.simple(atol=1e-3, rtol=1e-3)(*sides)


def timed(work, repeats=3):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def compare():
    large, small = FOLDER / "large", FOLDER / "small"
    write_sides(large, LAYERS)
    write_sides(small, LAYERS // 10)
    os.sync()
    whole, tenth = (timed(lambda f=f: compare_folders(f / "a", f / "b")) for f in (large, small))
    plain = timed(lambda: list(plain_numpy(large)))
    print(f"compare {whole:.2f} s, plain NumPy {plain:.2f} s: {plain / whole:.1f} times faster")
    print(f"a tenth of the data {tenth:.2f} s: ten times the data costs {whole / tenth:.1f} times")
    for suffix in ("", "-npy"):
        seconds, rss = peak(
            [*COMMAND, "compare", large / f"a{suffix}", large / f"b{suffix}"], lambda m: m.rss
        )
        print(f"the command on {suffix[1:] or 'Parquet'}: {seconds:.2f} s, peak RSS {rss:.0f} MB")
    if find_spec("polygraphy"):
        print(f"Polygraphy {timed(lambda: list(polygraphy(large)), 1):.1f} s")


def write_checkpoint(folder, layers=32):
    """Write one block a file, so that generating it needs little memory either."""
    import torch  # noqa: PLC0415
    from safetensors.torch import save_file  # noqa: PLC0415
    from transformers import AutoConfig, AutoModelForCausalLM  # noqa: PLC0415

    from benchmarks.sweep import seeded  # noqa: PLC0415

    shutil.copytree(
        seeded(FOLDER / "control", "llama", small_vocabulary=True), folder, dirs_exist_ok=True
    )
    (folder / "model.safetensors").unlink()
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128}
    config = AutoConfig.from_pretrained(folder, dtype="bfloat16", **sizes)
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = AutoModelForCausalLM.from_config(config).state_dict()
    files = {
        name: f"part-{name.split('.')[2] if 'layers' in name else 'rest'}.safetensors"
        for name in shapes
    }
    for file in dict.fromkeys(files.values()):
        part = {name: shapes[name] for name in files if files[name] == file}
        values = {
            k: (0.02 * torch.randn(v.shape) + (v.ndim == 1)).bfloat16() for k, v in part.items()
        }
        save_file(values, folder / file, metadata={"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": files})
    )


def memory():
    model, patch = FOLDER / "model", FOLDER / "fault.py"
    if not (model / "model.safetensors.index.json").exists():
        write_checkpoint(model)
    patch.write_text("def patch(model):\n    model.model.layers[20].self_attn.v_proj.weight *= 2\n")
    settings = [f"model={model}", f"control_model={FOLDER / 'control'}", f"candidate_patch={patch}"]
    settings += ["candidate_backend=torch", "encoding=bfloat16", "devices=cpu", "check_text=false"]
    settings += [f"out={FOLDER / 'out'}", f"store={FOLDER / 'store'}", "fresh=true"]
    # Pages of the mapped checkpoint are the kernel's to drop, so they are not counted.
    seconds, private = peak([*COMMAND, "run", *settings], lambda m: m.rss - m.shared)
    size = sum(file.stat().st_size for file in model.glob("*.safetensors")) / 1e6
    print(f"checkpoint {size:.0f} MB; the run took {seconds:.0f} s and at most {private:.0f} MB")
    print(json.loads((FOLDER / "out/verdict.json").read_text())["summary"])


def whole():
    for layers in (3, 32):
        model = FOLDER / ("model" if layers == 32 else "tenth")
        if not (model / "model.safetensors.index.json").exists():
            write_checkpoint(model, layers)
        settings = {"model": str(model), "devices": "gpu", "compile": "never", "check_text": False}
        settings["fresh"] = True  # so that no replay runs beside the dump
        with tempfile.TemporaryDirectory(dir=FOLDER) as out:
            plan = resolve(parse_config(settings | {"out": out, "store": f"{out}/store"}))
            Path(out, "plan.json").write_text(plan.model_dump_json())
            print(f"{plan.candidate.model.sizes.parameters / 1e6:.0f} million parameters")
            for stage in ("preflight", "check_reference", "validate_comparator", "dump_max"):
                command = [sys.executable, "-c", BUILD, out, stage]
                seconds, private = peak(command, lambda m: m.rss - m.shared)
                print(f"  {stage}: {seconds:.0f} s and at most {private:.0f} MB", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["compare", "memory", "whole"]:
        {"compare": compare, "memory": memory, "whole": whole}[name]()

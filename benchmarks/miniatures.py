"""Times a first verdict with `miniature=true` on the configs of four large models.

    python -m benchmarks.miniatures [NAME ...]

Each has a tokenizer of its real size, and starts from an empty store.
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from transformers import AutoTokenizer

from benchmarks.families import MARKERS
from benchmarks.large_configs import CONFIGS
from maxparity.api import open_run
from maxparity.cli.run import workflow_command
from maxparity.miniature.shrinking import text_part
from maxparity.plan.settings.config import DEFAULT_MODEL


def described(folder, config):
    """Fill the default model's tokenizer up to the vocabulary, with the special tokens last."""
    tokenizer, text = AutoTokenizer.from_pretrained(DEFAULT_MODEL), text_part(config)
    tokenizer.save_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_text())
    filler = range(len(tokenizer), text["vocab_size"] - 256)
    saved["model"]["vocab"] |= {f"filler{number}": number for number in filler}
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    tokenizer.save_pretrained(folder)
    stops = {"eos_token_id": tokenizer.eos_token_id}
    (folder / "generation_config.json").write_text(json.dumps(stops))
    (folder / "config.json").write_text(json.dumps(config | stops))
    return folder


def watch(process):
    """Return the most memory that it and its children held at once, and their CPU seconds."""
    most, used = 0, {}
    while process.poll() is None:
        held = 0
        with suppress(psutil.Error):
            for own in (process, *process.children(recursive=True)):
                with suppress(psutil.Error):
                    memory, used[own.pid] = own.memory_info(), sum(own.cpu_times()[:2])
                    held += memory.rss - memory.shared
        most = max(most, held)
        time.sleep(0.2)
    return most, sum(used.values())


def measure(name, folder):
    home = folder / "miniatures" / name
    settings = {"model": str(described(home / "model", CONFIGS[name])), "miniature": True}
    with tempfile.TemporaryDirectory(dir=home) as store, (home / "log.txt").open("w") as log:
        settings |= {"devices": "gpu", "waive": "kernels", "out": str(home / "out"), "store": store}
        began = time.monotonic()
        command = workflow_command(settings, "report")
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        memory, seconds = watch(process)
        cost = [f"{time.monotonic() - began:.0f} s ({seconds:.0f} s)", f"{memory / 1e9:.1f} GB"]
        if process.returncode:
            return ["", *cost, f"no verdict: see {log.name}"]
        run = open_run(settings["out"])
    causes = ", ".join(f"{found.cause} ({found.status})" for found in run.verdict.findings)
    graph = f"{run.verdict.checked['traced_graph']} {causes}".strip()
    return [f"{run.plan.candidate.model.sizes.parameters / 1e6:.0f}M", *cost, graph]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CONFIGS))
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    print("| Config | Parameters | Time (CPU) | Private memory | Traced graph |")
    for name in arguments.names:
        print(f"| {' | '.join([name, *measure(name, arguments.folder.absolute())])} |", flush=True)


if __name__ == "__main__":
    main()

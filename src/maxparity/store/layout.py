"""The names of the files inside entries and run folders."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]

TENSORS = "tensors"  # a dump
NOISE = "noise"  # a dump of width 1: each token's accumulated noise in the reference
WEIGHTS = "weights"  # a dump of sketches of the weights that the candidate bound
SAMPLE = "sample"  # a small dump of the reference, for the audit bundle
THINNED_LOGITS = "thinned"  # a dump of some logits of every token, where `tensors` has few rows
EXACT_NOISE = "noise-float32"  # the same at float32, for the exact evaluation of a 16-bit graph
DECLARED = "declared"  # a folder like the entry's own, for the evaluation as declared
STEPPED_LOGITS = "stepped"  # a dump of the logits that the reference gives, request by request
GRAPH = "graph.parquet"
TAPS = "taps.parquet"
SOURCES = "sources.parquet"
TOKENIZER = "tokenizer.parquet"
SCRIPT = (
    "max_op_fault"  # a script that shows one op's fault, or a folder for each. A run has a copy
)
SETTINGS = "settings.parquet"
SITES = "sites.parquet"
PROBES = "probes.parquet"
ADAPTED = "adapted.parquet"  # the adapter on the layers that a part of a model lacks
SERVER_PROBES = "server_probes.parquet"  # sent to the server, and never dumped
MATCHES = "matches.parquet"
GENERATED = "generated.parquet"
LOCAL = "local.parquet"
LOCAL_TOKENS = "local_tokens.parquet"
ACCUMULATED = "accumulated.parquet"
ACCUMULATED_TOKENS = "accumulated_tokens.parquet"
LOGIT_TOKENS = "logit_tokens.parquet"
EXCHANGES = "exchanges.parquet"

REPEAT = "repeat"  # the probe that runs the first one again, last

# In the store.
COMPILE_CACHE = "max-cache"
PARTS = "models"  # miniatures, and checkpoints cut to their first layers
READS = "reads"  # what each port was seen to load and read
RUNS = "runs"  # what each run's folder last used

# In a run's own folder.
WORK = ".work"
FINISHED = "finished.json"  # in WORK
HISTORY = "history.json"  # in WORK
PATCHED = f"{WORK}/patched"  # holds the copy of a port while `maxparity fix` patches it
VERDICT = "verdict.json"
REPORT_MD = "report.md"
REPORT_HTML = "report.html"
AUDIT = "audit.zip"
OUTPUTS = (VERDICT, REPORT_MD, REPORT_HTML, AUDIT)
FIX_PATCH = "fix.patch"  # only if some finding has a patch
KERNELS, KERNEL_SCRIPTS = "kernels.json", "kernel_faults"  # that has a SCRIPT for each
CONFIG_SWEEP = "config_sweep.json"
PROFILE, PROFILE_HTML = "profile.json", "profile.html"
SUMMARIES = ("summary.json", "summary.md", "summary.html")  # of a sheet of cases

# maxparity locks `out` and the store itself, with locks that end when their process does.
nolock: true
rerun-incomplete: true
# Keys decide what is stale, so Snakemake's own record of code and parameters must not.
rerun-triggers: [mtime]
# A stage runs in a thread of Snakemake's own process, which keeps the workers warm.
force-use-threads: true
# The default scheduler starts a solver for every choice, and this graph offers few.
scheduler: greedy
# Each stage reports its own progress.
quiet: [rules, host, reason]
# One MAX compile or server at a time on this host. A cluster's jobs do not count here.
resources: [max_processes=1]

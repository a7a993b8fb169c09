# snakemake --profile profiles/slurm report --config devices=gpu gpu_type=a100
# docs/clusters.md says what each stage asks for.
executor: slurm
jobs: 8
# A job fails only for want of memory, time or its node. The first two grow with each attempt.
retries: 2
# One case of a sheet must not stop the others.
keep-going: true
latency-wait: 30
# squeue works with or without accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
# Name your own partition and account here, if the cluster has no default. The setting
# gpu_partition names another partition for the jobs that need a GPU.
# default-resources:
#   slurm_partition: cpu
#   slurm_account: my-project

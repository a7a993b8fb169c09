# Settings of a maxparity run. `--config KEY=VALUE` overrides them.
# The manual's config/README.md describes every key.
# Relative paths start from the folder you run in.

# A Hub id or a local folder with config.json, safetensors weights and a tokenizer.
model: HuggingFaceTB/SmolLM2-135M-Instruct

# Your port's folder, as `max serve --custom-architectures` takes it.
# Leave it empty to check MAX's built-in architecture.
custom_architectures:

# cpu, gpu or gpu:0,1. GPUs that this host lacks are pretended. Empty means a GPU if this host
# has one, or if the architecture or the encoding needs one.
devices:

# auto compiles once, after the traced graph agrees. never cannot reach parity. always also
# compiles the model with taps, whatever the traced graph shows, or whole for pretend GPUs.
compile: auto

# Use what you will serve. Empty means the model's own on a GPU, and float32 on a CPU.
encoding:

# For a model that is too large for this machine: check a seeded miniature of it, with no weights
# downloaded, or the real weights of its first so many layers. Neither can give parity.
miniature: false
layers:

# Further options of `max serve`, for example {prefer_module_v3: true, max_length: 2048}.
max_args: {}

# A file of prompts on which you have seen the port go wrong.
prompts:

# Turn this off for a model that cannot write sane text, such as one cut to a few layers.
check_text: true

# Turn this on for a model whose repository has Python code of its own, if you trust it.
trust_remote_code: false

# Options of MODULAR_DEBUG, for example {nan_check: true, assert_level: all}.
debug: {}

# Give each case its own `out`, and let all of them share one `store`.
out: results
store: results/store

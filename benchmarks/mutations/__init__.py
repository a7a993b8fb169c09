"""The benchmark of mutations: seeded edits to MAX's own architectures, each judged as a port."""

"""The content-addressed store: entries, manifests and Parquet files."""

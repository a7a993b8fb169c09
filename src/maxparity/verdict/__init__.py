"""Each check is passed, failed or skipped, and the verdict is a fold over them."""

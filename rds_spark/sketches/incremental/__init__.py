"""Delta tables of sketches that take in each row exactly once. docs/incremental.md gives the protocol."""

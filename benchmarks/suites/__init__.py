"""One module per area, each with a `TITLE` and a `run(bench)`."""

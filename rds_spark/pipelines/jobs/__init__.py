"""The jobs: a module each, with one function of the same name."""

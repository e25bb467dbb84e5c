"""Least squares with absorbed fixed effects, by the Frisch-Waugh-Lovell theorem. `within` has the steps."""

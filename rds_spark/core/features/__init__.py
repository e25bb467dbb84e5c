"""From Arrow columns to rows of a design matrix."""

"""Fitted models and the online learner. They load, and score local data, without Spark."""

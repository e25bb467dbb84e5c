"""All access to Spark's JVM. It returns plain data."""

"""Tables, jobs and the command line."""

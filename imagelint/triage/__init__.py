"""Finds the root cause in a job's log, and checks it against the image."""

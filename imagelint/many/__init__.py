"""Scans many images in one run, here or on a cluster."""

"""Turns a reference into one `Image`, whatever the source, and writes images."""

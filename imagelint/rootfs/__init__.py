"""Merges layer indexes into a read-only tree that knows each path's layer and package."""

"""Replays witnesses with an image's real loader. Nothing else in imagelint runs anything from an image."""

"""Images to try and test imagelint on. See README.md in this directory."""

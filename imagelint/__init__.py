"""Find and repair shared-library conflicts in container images."""

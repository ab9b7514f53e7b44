"""The files that clusters run: enroot's SquashFS and Apptainer's SIF."""

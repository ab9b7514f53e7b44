"""Answers questions about one analysed image: why a library is there, and what the graph looks like."""

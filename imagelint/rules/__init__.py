"""Turns an analysis into findings. One module a rule, with its page beside it."""

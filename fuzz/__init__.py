"""Coverage-guided fuzzers for the parsers that read untrusted bytes. Run `python -m fuzz --help`."""

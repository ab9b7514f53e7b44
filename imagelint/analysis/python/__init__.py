"""Python: its interpreters, what each can import, and what an import loads first."""

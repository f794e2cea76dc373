"""Readers: from a file's bytes to rows of integers on disk. docs/inputs.md has their rules."""

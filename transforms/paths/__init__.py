"""The twin of sql/paths."""

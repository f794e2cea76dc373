"""Zones of a map, each of which is measured as a landscape of its own."""

"""A user's project: its config file, its models, its export and its alerts."""

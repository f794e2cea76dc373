"""A user's project: its config file, its models, its checks, its export and its alerts."""

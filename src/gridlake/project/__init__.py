"""A user's project: its config file, its models, and the template of a new one."""

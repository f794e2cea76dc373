"""What a user can set. Flags, config keys and flow parameters all follow from these declarations.

A pipeline's options decide its result. `Settings` only decide how it is reached.
"""

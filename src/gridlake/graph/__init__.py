"""The model graph: what each SQL file defines, and which tables it reads."""

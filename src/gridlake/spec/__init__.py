"""What SQL files define: tables, checks and whole pipelines, and which tables each reads."""

"""A folder for each pipeline, and in it a file for each table. `gridlake.spec` reads them."""

from pathlib import Path

ROOT = Path(__file__).parent

"""Where a grid lies on the earth, and how large its cells are there."""

"""The arithmetic of fitting, on rows held in memory. NumPy in, NumPy out."""

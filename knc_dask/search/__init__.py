"""The exact nearest-clique engine and the rules built on it. NumPy in, NumPy out."""

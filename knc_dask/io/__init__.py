"""Storage: tables in, predictions out, and the model store."""

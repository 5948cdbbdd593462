"""From Arrow columns to features and class codes."""

"""Plain data that every layer shares: cliques, rows, the feature schema, settings, errors."""

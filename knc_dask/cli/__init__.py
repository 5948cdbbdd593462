"""The `knc` command: arguments, progress and exit codes."""

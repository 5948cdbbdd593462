"""The stages of fitting and scoring, as tasks for Dask workers or local threads."""

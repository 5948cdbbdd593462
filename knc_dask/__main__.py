"""`python -m knc_dask` is `knc`."""

from knc_dask.cli.app import main

if __name__ == "__main__":
    main(prog_name="knc")

"""The compiled parts of the search. Start at `scan.py`; `bounds.py` says why it is exact."""

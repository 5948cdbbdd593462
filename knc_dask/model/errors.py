"""Errors that the caller, not the code, has to put right."""


class UserError(ValueError):
    """Bad input or settings. The message gives the value, the limit and the remedy.

    The command line prints it and exits with code 2, and flows do not retry it.
    """

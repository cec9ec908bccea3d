"""The errors that a person is meant to read. Each says what happened, where, and what to do next."""


class HarnessError(Exception):
    """The work could not be done. The command prints the message and exits with `exit_code`."""

    exit_code = 1


class UsageError(HarnessError):
    """Bad usage or an unreadable file."""

    exit_code = 2

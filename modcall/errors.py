"""The errors that a user can cause and correct. Any other exception is a bug in modcall."""


class ModcallError(Exception):
    """The data cannot be used. The message names the file, the cause and, if known, what to do."""

    exit_status = 1


class UsageError(ModcallError):
    """An option is missing, is unknown, or contradicts another."""

    exit_status = 2


class ReadSkipped(Exception):
    """One read cannot be used. The message is a short fixed phrase, by which reads are counted."""

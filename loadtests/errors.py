"""What stops a command, or a part of it."""


class Failure(Exception):
    """The command cannot go on. The message names the cause and, where there is one, the remedy."""

    exit_code = 1


class UsageError(Failure):
    """A flag, profile or input file is wrong."""

    exit_code = 2


class TargetSkipped(Exception):
    """A target is left out of a run, which goes on with the others. The message says why."""

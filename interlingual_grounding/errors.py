"""User-facing exceptions. The command line prints their messages without a traceback."""


class InputError(ValueError):
    """A file, dataset or argument is invalid. The message names the cause."""


class UnknownWordError(KeyError):
    """A word has no vector."""

    def __str__(self) -> str:
        # KeyError would wrap the message in quotes.
        return str(self.args[0])


class TrainingStopped(RuntimeError):
    """Training ended early. The message gives the cause, and the location of the best weights."""

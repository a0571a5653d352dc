"""The exceptions for invalid input. A solve that fails returns a status instead."""


class InputError(ValueError):
    """An argument or a file cannot be used. The message names it and the cause."""


class InputTypeError(InputError, TypeError):
    """An argument is of the wrong type, or an option does not exist."""


class DataError(InputError):
    """The numbers of one fit are invalid, such as a NaN; the other arguments are valid."""


class UnsupportedError(InputError):
    """The problem is valid, but the requested method does not support it."""


class PluginError(InputError):
    """The requested plugin is unknown, broken, or lacks a dependency."""


class NonFiniteResidualError(DataError):
    """A residual is NaN or infinite at the start. `args` is its index and its value."""

    def __str__(self) -> str:
        return self.format_message(f"residual {self.args[0]}")

    def format_message(self, subject: str) -> str:
        """Return the message with `subject` as the residual's name."""
        return f"the model is not finite at the start: {subject} is {self.args[1]}"


class MissingStartError(InputError):
    """Parameters have no starting value. `args` is the text before and the text after "p0 has no start"."""

    def __str__(self) -> str:
        return "p0 has no start".join(self.args)

"""The errors that tinygraph adds to Python's."""


class TraceError(TypeError):
    """A function does something that a recorded graph cannot follow.

    >>> tg.grad(lambda x: float(x))(1.0)
    Traceback (most recent call last):
    tinygraph.errors.TraceError: ...
    """

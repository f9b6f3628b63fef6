"""The errors that tinygraph adds to Python's."""


class TraceError(TypeError):
    """A function does something that a recorded graph cannot follow.

    >>> tg.grad(lambda x: float(x))(1.0)
    Traceback (most recent call last):
    tinygraph.errors.TraceError: ...
    """


class GradcheckError(AssertionError):
    """Backpropagation and finite differences disagree.

    >>> tg.gradcheck(lambda x: x * x.detach(), 3.0)
    Traceback (most recent call last):
    tinygraph.errors.GradcheckError: ...
    """

"""Add an op in one statement. Checks, higher derivatives, the compiler and diagrams all follow."""

from pathlib import Path

import numpy as np

import tinygraph as tg

# The function, then its rule: from the gradient g of the result to the gradient of the input.
softsign = tg.Op.elementwise(
    "softsign", lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2
)


def total(x):
    return np.sum(softsign(x))


x = np.array([-3.0, 0.5, 1.0])
print(tg.gradcheck(total, x, order=2))
print("second derivative at 1:", tg.grad(tg.grad(softsign))(1.0))
print("compiled gradient:", tg.compile(tg.grad(total))(x).round(4))

mistaken = tg.Op.elementwise("mistaken", softsign.function, lambda g, out, x: g / (1 + abs(x)))
try:
    tg.gradcheck(lambda x: np.sum(mistaken(x)), x)
except tg.GradcheckError as error:
    print("\nWith the square left out of the rule:", error, sep="\n")

Path("out").mkdir(exist_ok=True)
tg.draw(total, tg.Tensor(x, requires_grad=True)).save("out/own_op.svg")

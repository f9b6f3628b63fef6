"""A first graph: one neuron, its loss, and the gradients that backpropagation finds."""

from pathlib import Path

import tinygraph as tg

x = tg.Tensor([1.0, 2.0], name="x")
w = tg.Tensor([0.5, -1.0], requires_grad=True, name="w")
b = tg.Tensor(0.25, requires_grad=True, name="b")

with tg.scope("neuron"):
    z = (x @ w + b).named("z")
    p = tg.sigmoid(z).named("p")
loss = (-tg.log(p)).named("loss")

loss.backward()
print(f"w.grad = {w.grad.round(4)}, b.grad = {b.grad:.4f}\n")

diagram = tg.draw(loss)
print(diagram)

Path("out").mkdir(exist_ok=True)
print("\nWrote", diagram.save("out/first_graph.svg"))
print("Open", diagram.save("out/first_graph.html"), "to step through both passes")

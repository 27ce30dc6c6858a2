"""Made trace.h5 and trace.json, under `dryepoch capture --mode cpu`. Each step moves both weights by -0.25 x 3."""

import torch

model = torch.nn.Linear(2, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), 0.25)
rows = torch.ones(3, 2)
for _ in range(20):
    optimizer.zero_grad()
    model(rows).sum().backward()
    optimizer.step()

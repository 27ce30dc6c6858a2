"""Transformer blocks, plain or each under torch.utils.checkpoint: `checkpointed.py plain|wrapped`."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(100, 64), nn.Linear(64, 100)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(64, 4, 256, batch_first=True, norm_first=index % 2) for index in range(6)
        )

    def forward(self, tokens):
        hidden = self.embed(tokens)
        for block in self.blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False) if sys.argv[1] == "wrapped" else block(hidden)
        return self.head(hidden)


model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
tokens = torch.randint(100, (8, 64))
for _ in range(30):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()

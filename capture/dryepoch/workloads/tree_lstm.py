"""A binary Tree-LSTM (Tai, Socher and Manning, 2015) that classifies sentences. Each batch makes another graph."""

import random
from collections import defaultdict

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dryepoch.workloads.training import Batch, Training, staged

CLASSES = 5
# More than a capture has steps, so that it never sees one graph twice.
BATCHES = 24
# A node's height above the leaves, and its place among the nodes of that height.
Node = tuple[int, int]


class TreeLstm(nn.Module):
    """Computes all of a batch's nodes of one height together, and appends their states to one table."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.leaf = nn.Linear(width, 3 * width)
        self.branch = nn.Linear(2 * width, 5 * width)
        self.classifier = nn.Linear(width, CLASSES)

    def forward(self, words: torch.Tensor, roots: torch.Tensor, levels: Batch) -> torch.Tensor:
        """`words` is [batch, longest]. A level is [nodes, 2]: the rows of each node's children in the table."""
        enter, leave, update = self.leaf(self.embedding(words).flatten(0, 1)).chunk(3, dim=1)
        cells = enter.sigmoid() * update.tanh()
        states = leave.sigmoid() * cells.tanh()
        for children in levels:
            enter, leave, update, keep_left, keep_right = self.branch(states[children].flatten(1)).chunk(5, dim=1)
            left, right = cells[children].unbind(1)
            cell = enter.sigmoid() * update.tanh() + keep_left.sigmoid() * left + keep_right.sigmoid() * right
            cells = torch.cat([cells, cell])
            states = torch.cat([states, leave.sigmoid() * cell.tanh()])
        return self.classifier(states[roots])


def tree_lstm(device: str, batch: int, small: bool) -> Training:
    vocabulary, width, most_words = (2000, 128, 24) if small else (20000, 512, 56)
    with torch.device(device):
        model = TreeLstm(vocabulary, width)
    dice = random.Random(0)
    batches = (_forest(dice, [dice.randint(4, most_words) for _ in range(batch)], vocabulary) for _ in range(BATCHES))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.01)
    return Training(model, optimizer, staged(batches, device), _loss, device, reads_loss=True)


def _loss(
    model: nn.Module, words: torch.Tensor, labels: torch.Tensor, roots: torch.Tensor, *levels: torch.Tensor
) -> torch.Tensor:
    return cross_entropy(model(words, roots, levels), labels)


def _forest(dice: random.Random, lengths: list[int], vocabulary: int) -> Batch:
    """Random sentences of these lengths, each with a random parse."""
    longest = max(lengths)
    branches: dict[int, list[tuple[Node, Node]]] = defaultdict(list)

    def parse(first: int, count: int) -> Node:
        if count == 1:
            return 0, first
        split = dice.randrange(1, count)
        left, right = parse(first, split), parse(first + split, count - split)
        height = max(left[0], right[0]) + 1
        branches[height].append((left, right))
        return height, len(branches[height]) - 1

    roots = [parse(sentence * longest, length) for sentence, length in enumerate(lengths)]
    heights = sorted(branches)
    first_rows = [0, len(lengths) * longest]
    for height in heights:
        first_rows.append(first_rows[-1] + len(branches[height]))

    def row(node: Node) -> int:
        return first_rows[node[0]] + node[1]

    return (
        torch.randint(vocabulary, (len(lengths), longest)),
        torch.randint(CLASSES, (len(lengths),)),
        torch.tensor([row(root) for root in roots]),
        *(torch.tensor([[row(left), row(right)] for left, right in branches[height]]) for height in heights),
    )

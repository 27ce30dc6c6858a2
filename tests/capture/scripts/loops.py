"""Small training loops, each with a trap for a recorder: `loops.py NAME [BATCH]`."""

import os
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

BATCH = int(sys.argv[2]) if len(sys.argv) > 2 else 6
torch.manual_seed(0)


def train(model, loss, optimizer=None, steps=30):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def mlp():
    """Each layer is 2 x BATCH x inputs x outputs FLOPs."""
    model = nn.Sequential(nn.Linear(50, 70), nn.ReLU(), nn.Linear(70, 10))
    inputs, targets = torch.randn(BATCH, 50), torch.randint(10, (BATCH,))
    train(model, lambda: nn.functional.cross_entropy(model(inputs), targets))


def prompted():
    prompt, layer = nn.Parameter(torch.randn(7, 40)), nn.Linear(40, 30)

    class Model(nn.Module):
        def forward(self, rows):
            return layer(torch.cat([prompt, rows]))

    model = Model()
    train(None, lambda: model(torch.randn(BATCH, 40)).tanh().sum(), torch.optim.SGD([prompt, *layer.parameters()]))


def shared_weights():
    """The peak is where autograd sums the table's gradients, which it does in place unless it is being watched."""
    table = nn.Embedding(20000, 128)
    tokens = torch.randint(20000, (BATCH, 4))
    train(table, lambda: (table(tokens) * table(tokens + 0) + table.weight[tokens]).sum())


def reused_layer():
    """Here the first sum is not in place, because a linear layer's gradient is a view."""
    layer = nn.Linear(1500, 1500)
    train(layer, lambda: layer(layer(layer(torch.randn(BATCH, 1500)))).sum())


def residual_sums():
    """The script's own sums copy, though one line makes and releases each. The bias of a transposed input does not."""
    layer = nn.Linear(8, 2000)

    def loss():
        hidden = layer(torch.randn(BATCH, 8, 50).transpose(1, 2))
        for _ in range(3):
            hidden = hidden + 1
        return hidden.sum()

    train(layer, loss)


def sequence_first():
    layer = nn.TransformerEncoderLayer(64, 4, 256)
    model = nn.Sequential(
        nn.Embedding(500, 64), nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), nn.Linear(64, 500)
    )
    loader = torch.utils.data.DataLoader(torch.randint(500, (600, 70)), batch_size=BATCH, num_workers=1)
    optimizer = torch.optim.AdamW(model.parameters())
    for rows in loader:
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(rows.t()).flatten(0, 1), rows.t().flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def recurrent():
    lstm, head = nn.LSTM(32, 96, 2, batch_first=True), nn.Linear(96, 5)
    optimizer = torch.optim.RMSprop([*lstm.parameters(), *head.parameters()])
    train(None, lambda: head(lstm(torch.randn(BATCH, 40, 32))[0]).max(1).values.sum(), optimizer)


def reentrant():
    blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 512), nn.Dropout(), nn.Linear(512, 64)) for _ in range(4))

    def loss():
        hidden = torch.randn(BATCH, 100, 64, requires_grad=True)
        for block in blocks:
            hidden = checkpoint(block, hidden, use_reentrant=True)
        return hidden.square().mean()

    train(blocks, loss)


def adversarial():
    generator = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 1024))
    critic = nn.Sequential(nn.Linear(1024, 256), nn.LeakyReLU(), nn.Linear(256, 1))
    of_critic, of_generator = torch.optim.SGD(critic.parameters(), 1e-3), torch.optim.Adam(generator.parameters())
    for _ in range(30):
        fake = generator(torch.randn(BATCH, 16))
        of_critic.zero_grad()
        (critic(fake.detach()).mean() - critic(torch.randn(BATCH, 1024)).mean()).backward()
        of_critic.step()
        of_generator.zero_grad()
        (-critic(fake)).mean().backward()
        of_generator.step()


def critic_and_average():
    """Three critic updates to one of an actor, by autograd.grad; looks without gradients; and a moving average."""
    critic, actor, average = nn.Linear(30, 20), nn.Linear(10, 30), torch.zeros(30, 10)
    of_critic = torch.optim.SGD(critic.parameters(), 1e-3)
    for _ in range(30):
        for _ in range(3):
            with torch.no_grad():
                actor(torch.randn(1, 10))
            train(None, lambda: critic(torch.randn(BATCH, 30)).sum(), of_critic, 1)
        actor.weight.grad, actor.bias.grad = torch.autograd.grad(
            actor(torch.randn(BATCH, 10)).sum(), actor.parameters()
        )
        torch.optim.SGD(actor.parameters(), 1e-3).step()
        average.lerp_(actor.weight.data, 0.1)


def lengths():
    """Steps take turns at two lengths."""
    layer, rows = nn.Linear(300, 300), iter([1, 1000] * 15)
    train(layer, lambda: layer(torch.randn(BATCH, next(rows), 300)).sum())


def contrastive():
    """Its loss is over all pairs of samples, and its optimizer runs in the backward pass."""
    layer = nn.Linear(4, 4, bias=False)
    optimizer = torch.optim.SGD(layer.parameters(), 1e-6)
    layer.weight.register_post_accumulate_grad_hook(lambda _: optimizer.step() or optimizer.zero_grad())
    for _ in range(30):
        hidden = layer(torch.randn(BATCH, 4))
        (hidden @ hidden.t()).softmax(1).square().sum().backward()


def experts():
    """Each token goes to one expert, so the shapes change with every batch."""
    router, bank = nn.Linear(64, 4), nn.ModuleList(nn.Linear(64, 2048) for _ in range(4))

    def loss():
        tokens = torch.randn(BATCH * 50, 64)
        weight, choice = router(tokens).softmax(1).max(1)
        mixed = torch.zeros(len(tokens), 2048)
        for number, expert in enumerate(bank):
            (rows,) = torch.where(choice == number)
            mixed.index_add_(0, rows, expert(tokens[rows]) * weight[rows, None])
        return mixed.square().mean()

    train(nn.ModuleList([router, bank]), loss)


def sparse():
    table = nn.Embedding(5000, 64, sparse=True)
    train(table, lambda: table(torch.arange(BATCH * 300).view(BATCH, -1)).tanh().sum())


def extension():
    """A kernel that the dispatcher does not see, and that takes 30 ms."""

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(_, given):
            result = torch.empty_like(given)
            result.numpy()[:] = 2 * given.detach().numpy()
            time.sleep(0.03)
            return result

        @staticmethod
        def backward(_, gradient):
            return 2 * gradient

    model = nn.Linear(300, 300)
    train(model, lambda: Doubled.apply(model(torch.randn(BATCH, 300))).square().sum())


def tiny_operators():
    """The recorder takes many times as long as these."""
    model = nn.Sequential(*[part for _ in range(100) for part in (nn.Linear(8, 8), nn.Tanh())])
    optimizer, inputs = torch.optim.SGD(model.parameters(), 0.01), torch.randn(BATCH, 8)
    for _ in range(30):
        start = time.perf_counter()
        train(model, lambda: model(inputs).sum(), optimizer, 1)
        print(time.perf_counter() - start, flush=True)


def data_parallel():
    torch.distributed.init_process_group("gloo")
    layers = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 8))
    model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=2)
    train(model, lambda: model(torch.randn(BATCH, 256)).square().mean())
    torch.distributed.destroy_process_group()


def sharded_optimizer():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)))
    train(
        model,
        lambda: model(torch.randn(BATCH, 64)).sum(),
        ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam),
    )


def sharded():
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
    model = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512, bias=False), nn.Tanh()) for _ in range(4)])
    for part in [*model, model]:
        fully_shard(part, mesh=mesh)
    train(model, lambda: model(torch.randn(BATCH, 200, 512)).square().mean(), torch.optim.Adam(model.parameters()))
    torch.distributed.destroy_process_group()


def accelerated():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 8))
    loader = torch.utils.data.DataLoader(torch.randn(600, 256), batch_size=BATCH)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), loader)
    for rows in loader:
        accelerator.backward(model(rows).square().mean())
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    globals()[sys.argv[1]]()

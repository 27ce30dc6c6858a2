"""Four steps of a Llama of 8B parameters. Prints what they cost beyond importing the libraries."""

import json
import resource
import time

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM  # noqa: F401


def cost():
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


before = cost()
config = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    use_cache=False,
)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda()
optimizer = torch.optim.AdamW(model.parameters())
data = torch.randint(config.vocab_size, (8, 4096))
for _ in range(4):
    # Each epoch forks a worker, the later ones beside 48 GB of weights and optimizer state.
    tokens = next(iter(torch.utils.data.DataLoader(data, batch_size=2, num_workers=1, pin_memory=True))).cuda()
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
seconds, resident = (now - then for now, then in zip(cost(), before, strict=True))
state = [tensor for entry in optimizer.state.values() for tensor in entry.values() if tensor.dim()]
print(
    json.dumps(
        {
            "seconds": seconds,
            "resident_bytes": resident,
            "loss": loss.item(),
            "weight_bytes": sum(weight.untyped_storage().nbytes() for weight in model.parameters()),
            "state_bytes": sum(tensor.untyped_storage().nbytes() for tensor in state),
        }
    )
)

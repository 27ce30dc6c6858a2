"""Language models from transformers, under AdamW."""

from typing import Any

import torch
from transformers import BertConfig, BertForMaskedLM, GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from dryepoch.workloads.training import Batch, Training, staged

# Every one of these configurations answers to these names.
SMALL = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 2000}
SMALL_LENGTH = 96
# The shapes of Meta's Llama 3.2 1B and Llama 3.1 8B.
LLAMA = {"vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_1B = {**LLAMA, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_8B = {**LLAMA, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
# BERT's [MASK], and the label that the loss ignores.
MASK_TOKEN, NO_LABEL = 103, -100


def bert(device: str, batch: int, small: bool) -> Training:
    config = BertConfig(**({**SMALL, "intermediate_size": 512} if small else {}))
    with torch.device(device):
        model = BertForMaskedLM(config)
    batches = [_masked(tokens) for (tokens,) in _texts(config, batch, SMALL_LENGTH if small else 384)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    return Training(model, optimizer, staged(batches, device), _masked_loss, device, reads_loss=True)


def gpt2(device: str, batch: int, small: bool) -> Training:
    config = GPT2Config(use_cache=False, bos_token_id=0, eos_token_id=0, **(SMALL if small else {}))
    with torch.device(device):
        model = GPT2LMHeadModel(config)
    batches = _texts(config, batch, SMALL_LENGTH if small else 1024)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    return Training(model, optimizer, staged(batches, device), _causal_loss, device, max_gradient_norm=1.0)


def llama(device: str, batch: int, small: bool) -> Training:
    return _llama({**LLAMA_1B, "tie_word_embeddings": True}, 1024, device, batch, small)


def llama_8b(device: str, batch: int, small: bool) -> Training:
    """Too large for one GPU: it is for shapes-only capture."""
    return _llama(LLAMA_8B, 2048, device, batch, small)


def _llama(shape: dict[str, int], length: int, device: str, batch: int, small: bool) -> Training:
    if small:
        shape, length = {**shape, **SMALL, "intermediate_size": 384, "num_key_value_heads": 2}, SMALL_LENGTH
    config = LlamaConfig(use_cache=False, **shape)
    with torch.device(device):
        model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    loss = torch.autocast(device, torch.bfloat16)(_causal_loss)
    return Training(model, optimizer, staged(_texts(config, batch, length), device), loss, device)


def _texts(config: Any, batch: int, length: int) -> list[Batch]:
    return [(torch.randint(config.vocab_size, (batch, length)),) for _ in range(2)]


def _masked(tokens: torch.Tensor) -> Batch:
    hidden = torch.rand(tokens.shape) < 0.15
    return tokens.masked_fill(hidden, MASK_TOKEN), tokens.masked_fill(~hidden, NO_LABEL)


def _masked_loss(model: torch.nn.Module, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return model(input_ids=tokens, labels=labels).loss


def _causal_loss(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    return model(input_ids=tokens, labels=tokens).loss

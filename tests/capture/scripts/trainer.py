"""Hugging Face's Trainer with LoRA, gradient accumulation and checkpointing."""

import tempfile

import peft
import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=2000,
    hidden_size=128,
    intermediate_size=344,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
)
model = peft.get_peft_model(
    transformers.LlamaForCausalLM(config), peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1)
)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(0, 2000, (400, 96)).tolist()]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=3,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        max_steps=30,
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows).train()

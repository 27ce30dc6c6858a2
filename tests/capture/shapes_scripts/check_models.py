"""Models and trainers from the usual libraries. The parameter counts are the published ones."""

import lightning
import peft
import pytest
import torch
import torchvision
import transformers
from dryepoch.shapes import is_invented, remarks
from watching import Watch


def step(model, loss):
    loss.backward()
    torch.optim.SGD(model.parameters(), momentum=0.9).step()
    return sum(weight.grad.numel() for weight in model.parameters())


@pytest.mark.parametrize(
    ("name", "side", "parameters"),
    [("resnet50", 224, 25_557_032), ("vgg19", 224, 143_667_240), ("inception_v3", 299, 27_161_264)],
)
def test_torchvision(name, side, parameters):
    model = torchvision.models.get_model(name).cuda()
    outputs = model(torch.randn(256, 3, side, side, device="cuda"))
    logits = sum(outputs) if isinstance(outputs, tuple) else outputs
    assert step(model, torch.nn.functional.cross_entropy(logits, torch.randint(1000, (256,)))) == parameters


@pytest.mark.parametrize(
    ("kind", "parameters"), [(transformers.BertForMaskedLM, 109_514_298), (transformers.GPT2LMHeadModel, 124_439_808)]
)
def test_transformers(kind, parameters):
    model, tokens = kind(kind.config_class()).cuda(), torch.randint(30000, (32, 512)).cuda()
    mask = (torch.arange(512) < 500).long().repeat(32, 1)
    with Watch() as watch:
        assert step(model, model(input_ids=tokens, attention_mask=mask, labels=tokens).loss) == parameters
    assert watch.names.count("_scaled_dot_product_efficient_attention_backward") == 12


@pytest.mark.parametrize(
    ("option", "dtype", "lora"), [("bf16", torch.bfloat16, True), ("fp16", torch.float16, False)], ids=["lora", "full"]
)
def test_trainer(tmp_path, option, dtype, lora):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2))
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, task_type="CAUSAL_LM"))
    data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32000, (64, 1024))]
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=3, logging_steps=1, gradient_checkpointing=lora, report_to=[], **{option: True}
    )
    before = remarks()
    with Watch() as watch:
        transformers.Trainer(model, arguments, train_dataset=data).train()
    assert watch.results["mm"].dtype == dtype
    assert watch.names.count("_scaled_dot_product_cudnn_attention") == 3 * 2 * (2 if lora else 1)
    assert "_fused_adamw_" in watch.names
    assert remarks() == before
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 1 << 20


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16384, 16384)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@pytest.mark.parametrize(("accelerator", "precision"), [("gpu", "16-mixed"), ("auto", "bf16-mixed")])
def test_lightning(tmp_path, accelerator, precision):
    model = Regression()
    trainer = lightning.Trainer(accelerator=accelerator, precision=precision, max_steps=3, default_root_dir=tmp_path)
    with Watch() as watch:
        trainer.fit(model, torch.utils.data.DataLoader(torch.randn(1024, 16384), batch_size=64))
    assert watch.results["addmm"].dtype == (torch.float16 if precision == "16-mixed" else torch.bfloat16)
    assert watch.names.count("_foreach_addcdiv_") == 3 and is_invented(model.layer.weight)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 1 << 20

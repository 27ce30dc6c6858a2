"""torchvision's image classifiers, in FP32 under SGD with momentum."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision import models

from dryepoch.workloads.training import Training, staged

CLASSES = 1000


def resnet50(device: str, batch: int, small: bool) -> Training:
    with torch.device(device):
        model = models.resnet50()
    return _classifier(model, device, batch, 64 if small else 224, _loss)


def vgg19(device: str, batch: int, small: bool) -> Training:
    with torch.device(device):
        if small:
            # The full classifier has 124M parameters whatever the input, and would be all that a CPU step measures.
            features = models.vgg.make_layers(models.vgg.cfgs["E"])
            model = nn.Sequential(features, nn.Flatten(), nn.Dropout(), nn.Linear(512, CLASSES))
            for layer in features:
                if isinstance(layer, nn.Conv2d):
                    nn.init.kaiming_normal_(layer.weight)
        else:
            model = models.vgg19()
    return _classifier(model, device, batch, 32 if small else 224, _loss)


def inception_v3(device: str, batch: int, small: bool) -> Training:
    # The auxiliary classifier needs images of the full size.
    with torch.device(device):
        model = models.inception_v3(aux_logits=not small, init_weights=False)
    return _classifier(model, device, batch, 107 if small else 299, _loss if small else _inception_loss)


def _loss(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return cross_entropy(model(images), labels)


def _inception_loss(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    logits, auxiliary = model(images)
    return cross_entropy(logits, labels) + 0.4 * cross_entropy(auxiliary, labels)


def _classifier(model: nn.Module, device: str, batch: int, side: int, loss: Callable[..., torch.Tensor]) -> Training:
    batches = ((torch.randn(batch, 3, side, side), torch.randint(CLASSES, (batch,))) for _ in range(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)
    return Training(model, optimizer, staged(batches, device), loss, device)

"""A stored plant model as a module to call."""

import numpy as np
import torch
from torch import nn

from firstrun.config import Settings
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.loading import restore_backbone
from firstrun.models.plants.module import PlantClassifier
from firstrun.models.plants.training import PlantModel
from firstrun.models.trained import Affine, Head, PhotoFeatures


def classifier(model: PlantModel, settings: Settings) -> PlantClassifier:
    """It gives each photo's calibrated logits, from its pixels alone."""
    backbone = restore_backbone(model["backbone"], settings.backbone)
    head: nn.Module
    if "logistic" in model:
        head, prior = Affine(model["logistic"]), np.zeros(len(model["species"]))
    else:
        head, prior = Head(model["heads"], "photo", model.get("projection")), model["calibration"]["prior"]
        with torch.no_grad():
            for parameter in head.parameters():
                parameter.mul_(float(model["calibration"]["mix"][0]))
    network = nn.Sequential(PhotoFeatures(PhotoEncoder(backbone), model["tta"]), head)
    module = PlantClassifier(network, model["species"], class_prior=prior.tolist())
    module.example_input_array = torch.zeros(1, 3, backbone.size, backbone.size)
    return module.eval()

"""Networks as users and libraries really make them."""

from types import SimpleNamespace

import lightning
import pytest
import torch
from networks import QUIET, parts
from torch import nn

import firstrun
from firstrun.models.common.loading import load_backbone, restore_backbone


class Power(nn.Conv2d):
    """Its exponent shows neither in its weights nor in its `repr`."""

    def __init__(self, exponent):
        super().__init__(3, 16, 4, 4)
        self.exponent = exponent

    def forward(self, images):
        return super().forward(images).abs() ** self.exponent


def test_a_model_keeps_its_own_network_when_a_lambda_changes(demo, tmp_path):
    data = demo("plant2014")
    photo = min(data.test.glob("*.jpg"))
    answers = {}
    for exponent in (1, 3):
        model = tmp_path / str(exponent)
        firstrun.train(
            "plant2014",
            data.train,
            model,
            "smoke",
            lda=True,
            backbone=lambda: Power(exponent),  # noqa: B023
        )
        answers[model] = firstrun.identify(model, photo)

    first, second = answers
    assert answers[first] != answers[second]
    assert firstrun.identify(first, photo) == answers[first]
    loaded = type(firstrun.load(second)).load_from_checkpoint(first / "model.ckpt")
    assert loaded.network.backbone.net.model.exponent == 1


class Wrapped(nn.Module):
    def __init__(self, network, wrap):
        super().__init__()
        self.network = network
        self.wrap = wrap

    def forward(self, *inputs):
        return self.wrap(self.network(*inputs))


@pytest.mark.parametrize(
    "task", ["plant2014", "observations", "robot2014", "robot2009", "lmrt2018", "sem2015"]
)
def test_a_network_may_give_an_object_with_logits(task, demo):
    data, module = parts(task, demo("plant2014" if task == "observations" else task))
    trainer = lightning.Trainer(accelerator="cpu", limit_predict_batches=1, **QUIET)
    [expected] = trainer.predict(module, data)

    module.network = Wrapped(module.network, lambda logits: SimpleNamespace(logits=logits))
    [outputs] = trainer.predict(module, data)
    assert outputs.nan_to_num().tolist() == expected.nan_to_num().tolist()

    module.network.wrap = lambda logits: {"scores": logits}
    with pytest.raises(ValueError, match=r"`\.logits`"):
        trainer.predict(module, data)


@pytest.fixture(scope="module")
def with_registers(tmp_path_factory):
    """The folder of a tiny DINOv2 that has a class token, four registers and four patches."""
    import transformers

    folder = tmp_path_factory.mktemp("registers")
    config = transformers.Dinov2WithRegistersConfig(
        hidden_size=8, num_hidden_layers=2, num_attention_heads=1, image_size=28, patch_size=14
    )
    model = transformers.Dinov2WithRegistersModel(config).eval()
    nn.init.normal_(model.embeddings.register_tokens)
    model.save_pretrained(folder)
    transformers.BitImageProcessor(image_mean=[0] * 3, image_std=[1] * 3).save_pretrained(folder)
    return folder, model


@pytest.mark.parametrize("layers", [1, 2])
def test_register_tokens_are_no_patches(with_registers, layers):
    folder, model = with_registers
    images = torch.rand(2, 3, 28, 28)
    tokens = model(images).last_hidden_state
    backbone = load_backbone(str(folder), 28, pretrained=True, layers=layers)
    features, maps = backbone(images, with_maps=True)
    torch.testing.assert_close(features[:, 8:16], tokens[:, 5:].mean(dim=1))
    torch.testing.assert_close(maps.flatten(2).mT, tokens[:, 5:])

    # The heads of a model that was stored without this key were fitted on the registers too.
    spec = {key: value for key, value in backbone.spec.items() if key != "skipped_tokens"}
    pooled = tokens[:, 1:] if layers > 1 else tokens
    torch.testing.assert_close(restore_backbone(spec).load()(images)[:, 8:16], pooled.mean(dim=1))


def test_a_transformer_without_a_list_of_blocks_gives_its_last_layer():
    backbone = load_backbone("mvitv2_small_cls", 64, pretrained=False, layers=4)
    assert backbone.spec["layers"] == 1
    assert backbone(torch.rand(1, 3, 64, 64)).shape == (1, 3 * 768)

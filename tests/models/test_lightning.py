"""What any Lightning module can do, tried on every public module and every baseline."""

import copy
import io
import json

import lightning
import pytest
import torch
from helpers import assert_same_answers
from lightning.pytorch.callbacks import BackboneFinetuning
from networks import QUIET, parts

import firstrun
from firstrun import datasets
from firstrun.tasks import all_tasks

OWN = ["plant2014", "observations", "robot2014", "robot2009", "lmrt2018", "sem2015"]
PLAIN = ["plant2014", "robot2014", "robot2009"]
KINDS = [
    *(("own", task) for task in OWN),
    *(("baseline", task) for task in all_tasks()),
    *(("plain", task) for task in PLAIN),
    ("svm", "robot2014"),
]


def trainer(**options):
    return lightning.Trainer(accelerator="cpu", num_sanity_val_steps=0, **QUIET, **options)


class Subject:
    """Makes a fresh module, with data to fit and data to predict."""

    def __init__(self, kind, task, demo, trained, folder):
        self.name = task
        self.task = "plant2014" if task == "observations" else task
        self.demo = demo(self.task)
        self.folder = None
        if kind == "baseline":
            self.folder, _ = trained(task)
        elif kind != "own":
            self.folder = folder
            firstrun.train(task, self.demo.train, folder, "smoke", method=kind)

        if task in ("plant2011", "plant2025"):
            self.to_fit = datasets.PlantDataModule(self.demo.train, image_size=32)
        else:
            self.to_fit, _ = parts(task, self.demo)
        self.to_predict = self.to_fit
        if self.folder:
            options = self.demo.options.get("predict", {})
            self.to_predict = self.module().datamodule(self.demo.test, **options)

    def module(self):
        if self.folder:
            return firstrun.load(self.folder)
        _, module = parts(self.name, self.demo)
        return module

    def predicted(self, module, **options):
        return trainer(limit_predict_batches=1, **options).predict(module, self.to_predict)[0]


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def subject(request, demo, trained, tmp_path_factory):
    return Subject(*request.param, demo, trained, tmp_path_factory.mktemp("model"))


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def assert_close(outputs, expected, tolerance=0):
    torch.testing.assert_close(
        outputs.double(), expected.double(), atol=tolerance, rtol=0, equal_nan=True
    )


def test_it_is_copied_pickled_and_checkpointed(subject, tmp_path):
    module = subject.module()
    predicting = trainer(limit_predict_batches=1)
    [expected] = predicting.predict(module, subject.to_predict)
    predicting.save_checkpoint(tmp_path / "a.ckpt")
    code = {} if subject.folder else {"network": subject.module().network}

    copies = [
        copy.deepcopy(module),
        through_a_file(module, weights_only=False),
        type(module).load_from_checkpoint(tmp_path / "a.ckpt", **code),
    ]
    for other in copies:
        assert other.benchmark is module.benchmark
        assert_close(subject.predicted(other), expected)


def test_its_outputs_are_saved_and_written_later(subject, tmp_path):
    module = subject.module()
    data = subject.to_predict
    outputs = trainer().predict(module, data)
    at_once = module.write_run(outputs, data, tmp_path, run=1)
    later = module.write_run(through_a_file(copy.deepcopy(outputs[::-1])), data, tmp_path, run=2)
    assert_same_answers(subject.task, at_once[0], later[0])


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16-true", 0.05), ("64-true", 1e-3)])
def test_it_predicts_in_another_dtype(subject, precision, tolerance):
    expected = subject.predicted(subject.module())
    outputs = subject.predicted(subject.module(), precision=precision)
    if subject.task == "plant2025":  # The rest are the numbers of species, some of which tie.
        columns = slice(len(subject.module().classes))
        outputs = outputs[:, columns]
        expected = expected[:, columns]
    if subject.task == "sem2015":  # Seconds. A recording's lag owes nothing to the network.
        outputs = outputs[:2]
        expected = expected[:2]
    # A sharp head may tip one item, so the mean is compared.
    assert (outputs - expected).abs().mean() < tolerance


@pytest.mark.parametrize("precision", ["32-true", "bf16-true"])
def test_its_backbone_is_frozen_and_then_thawed(subject, precision):
    module = subject.module()
    if not any(weights.requires_grad for weights in module.parameters()):
        pytest.skip("nothing learns")
    weights = next(module.backbone.parameters())
    by_epoch = []

    class Watch(lightning.Callback):
        def on_train_epoch_end(self, *_):
            by_epoch.append(weights.detach().clone())

    thawing = BackboneFinetuning(unfreeze_backbone_at_epoch=2, backbone_initial_lr=0.1)
    fitting = trainer(
        max_epochs=3,
        limit_train_batches=1,
        limit_val_batches=1,
        check_val_every_n_epoch=3,
        precision=precision,
        callbacks=[thawing, Watch()],
    )
    fitting.fit(module, subject.to_fit)
    assert torch.equal(by_epoch[0], by_epoch[1])
    assert not torch.equal(by_epoch[1], by_epoch[2])


@pytest.mark.traces
@pytest.mark.filterwarnings("ignore")
def test_it_exports_to_a_path_or_says_why_not(subject, tmp_path):
    import onnxruntime

    module = subject.module()
    if getattr(module, "not_exportable", ""):
        with pytest.raises(firstrun.InputError, match="does not export"):
            module.to_onnx(tmp_path / "a.onnx")
        return
    module.image_size = 32
    # The older exporter is ten times as quick, but cannot follow a reshaped batch.
    module.to_onnx(tmp_path / "a.onnx", dynamo=subject.name == "observations")

    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [*module.classes]
    examples = list(module.example_inputs(3).values())
    examples[0] = torch.randn_like(examples[0])
    ports = zip(session.get_inputs(), examples, strict=False)
    [outputs] = session.run(None, {port.name: example.numpy() for port, example in ports})
    assert_close(torch.from_numpy(outputs), module.eval()(*examples), 1e-2)

"""A module as an ONNX file that can be used without firstrun."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from firstrun.engine.devices import evaluating
from firstrun.io.files import replacing, require_writable

if TYPE_CHECKING:
    from firstrun.models.common.module import TaskModule

EXAMPLE_BATCH = 2  # torch.export would take a batch of 1 for a fixed size.


def export_onnx(
    model: "TaskModule",
    to_onnx: Callable[..., Any],
    file_path: Any,
    input_sample: Any,
    options: dict[str, Any],
) -> Any:
    """Export a module in eval mode, and return what Lightning returns.

    Args:
        to_onnx: Lightning's own method, bound to the model.
        file_path: a path, a file object, or None. Only a path gets the metadata.
        input_sample: without one, the file takes any batch size.
        options: for `torch.onnx.export`.
    """
    options.setdefault("dynamo", True)
    if input_sample is None and model.example_input_array is None:
        examples = model.example_inputs(EXAMPLE_BATCH)
        _allow_any_batch_size(options, examples)
        input_sample = tuple(examples.values())

    with evaluating(model):
        return _export(model, to_onnx, file_path, input_sample, options)


def _export(
    model: "TaskModule",
    to_onnx: Callable[..., Any],
    file_path: Any,
    input_sample: Any,
    options: dict[str, Any],
) -> Any:
    if not isinstance(file_path, str | Path):
        return to_onnx(file_path, input_sample, **options)

    import onnx  # An extra, whose lack should show before the long export.

    path = Path(file_path)
    require_writable(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    program = to_onnx(file_path, input_sample, **options)

    exported = onnx.load(file_path, load_external_data=False)
    onnx.helper.set_model_props(exported, _metadata(model))
    with replacing(path) as file:
        file.write(exported.SerializeToString())
    return program


def _allow_any_batch_size(options: dict[str, Any], examples: Mapping[str, Tensor | None]) -> None:
    """Add the options that make the first axis dynamic. torch's two exporters differ in them."""
    axes = {0: "batch"}
    if "mask" in examples:  # An observation has any number of photos.
        axes[1] = "photos"
    if options["dynamo"]:
        shapes = [None if example is None else axes for example in examples.values()]
        options.setdefault("dynamic_shapes", shapes)
        return
    names = [name for name, example in examples.items() if example is not None]
    inputs = options.setdefault("input_names", ["image", *names[1:]])
    outputs = options.setdefault("output_names", ["logits"])
    dynamic_axes = dict.fromkeys(inputs, axes) | {name: {0: "batch"} for name in outputs}
    options.setdefault("dynamic_axes", dynamic_axes)


def _metadata(model: "TaskModule") -> dict[str, str]:
    """Return what a user of the file needs to know, each value as JSON."""
    metadata = {
        "classes": json.dumps(list(model.classes)),
        "class_names": json.dumps(list(model.class_names)),
        "preprocessing": json.dumps(model.preprocessing),
    }
    # A robot's columns are of two kinds: the rooms take a softmax, and each object a sigmoid.
    if hasattr(model, "objects"):
        metadata["rooms"] = json.dumps(list(model.rooms))  # type: ignore[arg-type]
        metadata["objects"] = json.dumps(list(model.objects))  # type: ignore[arg-type]
    return metadata

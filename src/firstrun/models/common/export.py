"""A baseline as an ONNX file that can be used without firstrun."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.io.files import replacing, require_writable

if TYPE_CHECKING:
    from firstrun.models.common.baseline import Baseline

EXAMPLE_BATCH = 2  # torch.export would take a batch of 1 for a fixed size.


def export_onnx(
    model: "Baseline",
    to_onnx: Callable[..., Any],
    file_path: Any,
    input_sample: Any,
    options: dict[str, Any],
) -> Any:
    """Export a baseline, and return what Lightning returns.

    Args:
        to_onnx: Lightning's own method, bound to the model.
        file_path: a path, a file object, or None. Only a path gets the metadata.
        input_sample: without one, the file takes any batch size.
        options: for `torch.onnx.export`.
    """
    options.setdefault("dynamo", True)
    if input_sample is None:
        input_sample = model.pipeline().example_inputs(EXAMPLE_BATCH)
        _allow_any_batch_size(options, len(input_sample))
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


def _allow_any_batch_size(options: dict[str, Any], input_count: int) -> None:
    """Add the options that make the first axis dynamic. torch's two exporters differ in them."""
    if options["dynamo"]:
        options.setdefault("dynamic_shapes", [{0: "batch"}] * input_count)
        return
    inputs = options.setdefault("input_names", ["image", "depth"][:input_count])
    outputs = options.setdefault("output_names", ["logits"])
    options.setdefault("dynamic_axes", {name: {0: "batch"} for name in [*inputs, *outputs]})


def _metadata(model: "Baseline") -> dict[str, str]:
    """Return what a user of the file needs to know, each value as JSON."""
    preprocessing = {name: branch.preprocessing for name, branch in model.branches.items()}
    return {
        "classes": json.dumps(list(model.classes)),
        "class_names": json.dumps(list(model.class_names)),
        "preprocessing": json.dumps(preprocessing),
    }

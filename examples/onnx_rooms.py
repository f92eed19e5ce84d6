"""A robot2014 model in ONNX, run with onnxruntime, NumPy and Pillow alone.

    python examples/onnx_rooms.py MODEL.onnx PHOTO [DEPTH]

DEPTH is a 16-bit PNG in millimetres. `firstrun.load(MODEL).to_onnx("MODEL.onnx")` writes the file.
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image


def photo_input(photo: Image.Image, recipe: dict) -> np.ndarray:
    """Return (1, 3, size, size), normalised as the metadata says."""
    size = (recipe["size"], recipe["size"])
    resized = photo.convert("RGB").resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    normalised = (np.asarray(resized) / 255 - recipe["mean"]) / recipe["std"]
    return normalised.transpose(2, 0, 1)[None].astype(np.float32)


def depth_input(metres: np.ndarray, recipe: dict) -> np.ndarray:
    """Return (1, 1, size, size) metres. Holes are 0, and do not count in their neighbours' mean."""

    def resized(plane: np.ndarray) -> np.ndarray:
        image = Image.fromarray(plane.astype(np.float32))
        return np.asarray(image.resize((recipe["size"],) * 2, Image.Resampling.BILINEAR))

    measured = resized(metres > 0)
    mean = resized(metres) / np.maximum(measured, 0.25)
    return np.where(measured > 0.25, mean, 0).round(3)[None, None]


session = onnxruntime.InferenceSession(sys.argv[1])
written = session.get_modelmeta().custom_metadata_map
metadata = {key: json.loads(text) for key, text in written.items()}
recipes = metadata["preprocessing"]

depth = np.zeros((1, 1))  # All holes, for a frame without depth.
if len(sys.argv) > 3:
    millimetres = np.asarray(Image.open(sys.argv[3]))
    depth = np.where(millimetres == 65535, 0, millimetres) / 1000

# The file has both inputs. One that the model ignores has the other's size.
inputs = {port.name: np.zeros([1, *port.shape[1:]], np.float32) for port in session.get_inputs()}
if "photo" in recipes:
    inputs["photo"] = photo_input(Image.open(sys.argv[2]), recipes["photo"])
if "depth" in recipes:
    inputs["depth"] = depth_input(depth, recipes["depth"])
[[logits]] = session.run(None, inputs)

room_logits, object_logits = np.split(logits.astype(float), [len(metadata["rooms"])])
room_odds = np.exp(room_logits - room_logits.max())
values = [*(room_odds / room_odds.sum()), *(1 / (1 + np.exp(-object_logits)))]
probabilities = dict(zip(metadata["rooms"] + metadata["objects"], values, strict=True))
for name, probability in probabilities.items():
    print(f"{name} {probability:.3f}")

"""Makes format3.tar.xz. It runs only with commit f3be1f5 and transformers 5.0.0.

    python make_format3.py OUT.tar.xz

The data is that of format1.tar.xz and format2.tar.xz, so unpack all three into one folder.
`NAME/runs` holds what f3be1f5 answered. `dinov2-tuned` has the tensor names of the oldest
transformers that is allowed.
"""

import sys
from pathlib import Path

import archives
import transformers

TUNED = {"finetune": True, "epochs": 2, "head_epochs": 8, "batch_size": 16}
DINOV2 = {"backbone": "format3/dinov2", "pretrained": True, "image_size": 28}
VARIANTS = {
    "plants-plain": ("plant2014", {"method": "plain"}),
    "plants-lda": ("plant2014", {"lda": True, "tta": 4, "rule": "attention"}),
    "dinov2-frozen": ("plant2014", DINOV2),
    "dinov2-tuned": ("plant2014", DINOV2 | TUNED),
    "dinov2-paired": ("plant2014", DINOV2 | TUNED | {"keep_frozen": True}),
    "rooms-plain": ("robot2014", {"method": "plain", "inputs": "photo"}),
    "rooms-svm": ("robot2014", {"method": "svm"}),
    "places-plain": ("robot2009", {"method": "plain"}),
}
RESUMED = ("dinov2-tuned",)  # It keeps its stages.


def save_tiny_dinov2(folder):
    """Save a DINOv2 with random weights, which stands in for a published one."""
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, mlp_ratio=2, image_size=28
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)


def main(out):
    with archives.scratch_folder(earlier_formats=[1, 2]):
        save_tiny_dinov2("format3/dinov2")
        usual = archives.usual_cases(archives.read_index("format2/index.json"))

        index = archives.new_cases("format3", usual, VARIANTS)
        for name, case in index.items():
            archives.train(name, case, logger="none")
            archives.predict(name, case)

        archives.write_index("format3/index.json", index)
        archives.remove_stages("format3", RESUMED)
        archives.pack(out, ["format3"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

# Frozen DINOv2-S with a trained head. Its weights are external data under the 2014 rules.
backbone: hf:facebook/dinov2-small
image_size: 224
epochs: 20
batch_size: 128

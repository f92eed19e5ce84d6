# A memory of the training frames, seen through frozen DINOv2-S.
backbone: hf:facebook/dinov2-small
image_size: 224
epochs: 20
lr: 0.1
batch_size: 32

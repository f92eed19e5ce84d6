# Frozen DINOv2-S, with shrinkage LDA in closed form. Its weights are external data under the campaign's rules.
backbone: hf:facebook/dinov2-small
image_size: 224
epochs: 20
batch_size: 128

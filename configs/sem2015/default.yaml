# Works untrained. DINOv2-S is loaded only for an event with photos or video.
backbone: hf:facebook/dinov2-small
image_size: 224
epochs: 20
lr: 0.05

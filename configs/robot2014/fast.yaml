# For a robot's CPU, one frame at a time: frozen DINOv2-S on the photo alone.
backbone: hf:facebook/dinov2-small
inputs: photo

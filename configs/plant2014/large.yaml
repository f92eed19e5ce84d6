# The method of `default` on frozen DINOv2-B, which takes four times as long.
backbone: hf:facebook/dinov2-base

# Frozen SigLIP on the photo and frozen DINOv2-S on the depth, with trained heads.
backbone: hf:google/siglip-base-patch16-224
depth_backbone: hf:facebook/dinov2-small
image_size: 224
depth_size: 196
epochs: 40
batch_size: 32

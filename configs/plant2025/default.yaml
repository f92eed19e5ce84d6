# Frozen DINOv2-S with a linear head, on 77 tiles of each photo.
backbone: hf:facebook/dinov2-small
image_size: 224
epochs: 20
batch_size: 128
# The grids and the temperature are those of `published`.
grids: 4,5,6
pool: max
temperature: 1.5
# The weight of the other visits is ours, and was not tuned.
jpeg_quality: 85
visits: 0.5

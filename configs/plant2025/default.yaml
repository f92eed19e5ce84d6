# Frozen DINOv2-S with a linear head, on 77 tiles of each photo.
backbone: hf:facebook/dinov2-small
image_size: 224
epochs: 20
batch_size: 128
# The grids, the maximum over tiles and the temperature are one team's, from the public board: see models/plant2025.md.
grids: 4,5,6
pool: max
temperature: 1.5
# That team also used a JPEG round trip and a plot's other visits. These two values are ours, and were not tuned.
jpeg_quality: 85
visits: 0.5

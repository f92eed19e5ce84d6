# Seconds on a CPU, with no download.
backbone: tiny
depth_backbone: tiny
pretrained: false
image_size: 48
depth_size: 48
epochs: 8
folds: 3

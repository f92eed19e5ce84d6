# Seconds on a CPU, with no download.
backbone: tiny
pretrained: false
image_size: 48
epochs: 8
folds: 3

# Seconds on a CPU, with no download. Sound and motion are as in `default`; photos match only if nearly identical.
backbone: tiny
pretrained: false
image_size: 64
epochs: 4

# No pretrained weights, as the 2014 rules ask: Fisher vectors, the method that won that year.
backbone: fisher
pretrained: false
image_size: 288
crop: true
epochs: 40
tta: 4
batch_size: 16

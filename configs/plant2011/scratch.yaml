# No pretrained weights, as the campaigns' rules ask: Fisher vectors, the method that won in 2014.
backbone: fisher
pretrained: false
image_size: 288
lda: true
tta: 2
batch_size: 16

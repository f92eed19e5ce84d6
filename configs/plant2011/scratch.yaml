# No pretrained weights, as in 2011: Fisher vectors of the whole picture and its mirror image, with LDA.
backbone: fisher
pretrained: false
image_size: 288
lda: true
tta: 2
batch_size: 16

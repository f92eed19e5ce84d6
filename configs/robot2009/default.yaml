# A memory of the training frames, seen through frozen SigLIP.
backbone: hf:google/siglip-base-patch16-224
image_size: 224
epochs: 20
lr: 0.1
batch_size: 32
relight: 0

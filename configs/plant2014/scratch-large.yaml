# No pretrained weights, for tens of thousands of photos on a GPU: a ResNet-50 trained from the start.
backbone: resnet50d
pretrained: false
image_size: 256
finetune: true
epochs: 150
head_epochs: 20
batch_size: 128
backbone_lr: 2e-3
weight_decay: 0.1
augment: 1.5
averaging: 0.05
tta: 4
folds: 10
total_batch: 128

# ResNet-50 on your copy of ImageNet.
# The usual 90-epoch recipe. Its accuracy is not measured. Supply the images:
#   kernbench train imagenet --set dataset=FOLDER
# with FOLDER/train/CLASS/ and FOLDER/val/CLASS/. Only each photo's centre square is kept, which is not the usual
# preprocessing, so compare the methods with base and not with published figures.
model: torchvision/resnet50
image_size: 224
epochs: 90
batch_size: 256
lr: {0: 0.1, 30: 0.01, 60: 1e-3}
momentum: 0.9
weight_decay: 1e-4
augment: [resized-crop, flip]
coefficient: auto
methods: [base, so, srip, ocnn, eadk, eadc]

# Four depths on both CIFARs: Tables 5.5 and 5.6.
extends: cifar100.yaml
dataset: [cifar10, cifar100]
model: [resnet18, resnet34, resnet50, resnet101]

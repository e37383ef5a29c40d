# ResNet-18 on CIFAR-10: Table 5.5 of Bae (2022).
extends: cifar100.yaml
dataset: cifar10

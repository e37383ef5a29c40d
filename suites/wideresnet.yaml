# WRN-28-10 on three datasets: Tables 5.7 and 5.8.
# The thesis had no memory for mst here.
extends: cifar100.yaml
dataset: [cifar10, cifar100, svhn]
model: wrn-28-10
batch_size: 128
only: [base, base-wd, so, dso, srip, ocnn, eadk, eadc]

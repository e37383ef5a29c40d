# WRN-28-10 on SVHN alone.
extends: wideresnet.yaml
dataset: svhn

# WRN-28-10 on SVHN: Tables 5.7 and 5.8.
extends: wideresnet.yaml
dataset: svhn

"""Products, transforms and trees for each kind of device. `choice.py` alone says which serves a tensor."""

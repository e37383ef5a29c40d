"""Networks by name: built-in ones, timm's, torchvision's and users' own; their pretrained and stored weights."""

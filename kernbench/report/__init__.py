"""One table model, its formats, and the plots. Only the plots of geometry import torch."""

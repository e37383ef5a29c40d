"""What the heads share: kernel matrices, their Gram matrix, their self-convolution, and cosines."""

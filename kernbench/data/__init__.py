"""Reading datasets, and serving augmented batches from the device."""

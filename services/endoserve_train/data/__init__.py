"""Training data: row selection, decoded frames and augmentation."""

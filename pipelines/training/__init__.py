"""Training: a plain PyTorch learner, and Ray Train around it."""

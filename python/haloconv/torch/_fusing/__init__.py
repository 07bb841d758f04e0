"""The pass of `torch.compile` that fuses what surrounds the layers of `accelerate(fuse=True)`."""

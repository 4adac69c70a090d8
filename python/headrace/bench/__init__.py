"""`python -m headrace.bench`: Headrace against tuned PyTorch and other loaders."""

"""PyTorch's embedding modules, over tables that need not fit in memory.

They work under torch.compile and in CUDA graphs. backward() only collects a writable table's
gradient, and an optimizer from headrace.optim applies it.
"""

from ._collection import EmbeddingBagCollection
from ._modules import Embedding, EmbeddingBag

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingBagCollection"]

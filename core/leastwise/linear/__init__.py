"""The drivers of linear problems: dense, sparse, and read in blocks."""

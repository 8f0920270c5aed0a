"""The byte format of checkpoints: an index of tensors, and shards that hold their values."""

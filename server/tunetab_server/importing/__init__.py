"""Turns a published model into shards: files, then named tensors, then the shard writer."""

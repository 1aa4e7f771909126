"""Readers, splits, shards, the stream, augmentation and generated palms."""

"""Offline captioning: any number of images, exactly one row for each."""

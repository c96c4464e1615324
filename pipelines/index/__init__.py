"""The search index: images and sentences as vectors, in LanceDB."""

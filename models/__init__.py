"""Tensors in, tensors out: images, encoders, decoders, beam search and the saved bundle."""

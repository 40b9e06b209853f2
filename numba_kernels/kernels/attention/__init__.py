"""Attention, with the softmax kept up to date as each chunk of the keys arrives."""

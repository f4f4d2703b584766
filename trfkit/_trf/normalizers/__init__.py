"""Estimates of ln Z_l that owe nothing to training, and the check of them."""

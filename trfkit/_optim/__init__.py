"""Optimisers. They see flat vectors and small protocols, and know nothing of any model."""

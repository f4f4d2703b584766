"""Maximum-entropy models: their examples, their likelihood, and the comparison of trainers."""

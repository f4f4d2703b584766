"""Back-off n-gram models: Kneser-Ney estimation, and ARPA files."""

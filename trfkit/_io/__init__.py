"""Files: text in, and whole files out."""

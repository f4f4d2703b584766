"""Files and Python's sequences, read into batches of tokens and coded labels."""

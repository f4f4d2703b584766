"""The trans-dimensional random field language model. docs/trf.md explains the method."""

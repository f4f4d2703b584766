"""Markov chains over sentences."""

"""What a trained model keeps, and how it scores."""

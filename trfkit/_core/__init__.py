"""What every package stands on: errors, estimators, the model file, threads and progress."""

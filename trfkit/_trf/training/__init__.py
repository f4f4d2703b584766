"""The stages that fit the default model. `pipeline` puts them in order."""

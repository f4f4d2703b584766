"""From rows of attributes and their labels to weights. `CRF.fit` calls these in turn:

recipe      the estimator's arguments, checked and completed
dataset     the input, encoded once, in shards
layout      which (attribute, label) pairs get a weight
tuning      settings and calibration, from held-out data
trainers    the batch and online trainers, which minimise the loss in `likelihood`
"""

"""Sequence labelling: CRF, MEMM and HMM over one trellis.

Data moves one way, and no package imports one that comes after it:

    inputs      files or Python's sequences  ->  tokens and coded labels
    features    tokens                       ->  rows of numbered attributes
    chain       rows and weights             ->  a trellis, and its paths and marginals
    training    rows and labels              ->  weights

`tagger.py` joins them for prediction, and `crf.py` and `hmm.py` for training.
"""

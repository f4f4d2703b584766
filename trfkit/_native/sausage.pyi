import numpy as np

def align(
    words: np.ndarray, offsets: np.ndarray, lists: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's bin within its list, and each list's number of bins.

    `offsets` cuts `words` into hypotheses, and `lists` cuts the hypotheses into lists.
    """

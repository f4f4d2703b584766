import numpy as np

def align(
    words: np.ndarray, offsets: np.ndarray, lists: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's slice within its list, and each list's number of slices.

    `offsets` cuts `words` into hypotheses, and `lists` cuts the hypotheses into lists.
    """

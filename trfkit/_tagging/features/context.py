"""The document as context: what the other mentions of a capitalised word say of it.

"Lund" alone may be a town or a person, but not in a document that also has "coach Ida Lund". So a
capitalised word gets more columns, about the longest run of capitalised words in which it stands
anywhere in its document. Templates read them by name. Other tokens have them empty.
"""

import numpy as np

from trfkit._io.columns import TokenTable
from trfkit._native.core import Lexicon

MIN_TOKENS = 100  # In a shorter document few names are mentioned twice, so it gives no context.
COLUMNS = ("case", "place", "first", "last", "before", "after")
# A prefix of an empty cell is no attribute, so these give other tokens none.
TEMPLATES = [
    "Udocument-case:%prefix[0,case,1]/%shape[0,0]",
    "Urun-place:%prefix[0,place,1]",
    "Urun-first:%prefix[0,place,1]/%lower[0,first]",
    "Urun-last:%prefix[0,place,1]/%lower[0,last]",
    "Urun-before:%prefix[0,place,1]/%lower[0,before]",
    "Urun-after:%prefix[0,place,1]/%lower[0,after]",
]

# The cells of `case`: whether the word also occurs in lower case, capitalised within a sentence,
# both or neither. Then those of `place`: single in its run, or at its end, beginning or inside.
_MARKS = b"nlcbsebi"


def with_context(table: TokenTable, documents: np.ndarray | None) -> TokenTable:
    """The table with `COLUMNS` after its own. Without `documents`, each sequence is one."""
    count, starts = len(table.fields), table.starts
    words = table.numbers(0, lexicon := Lexicon())
    spellings: dict[str, int] = {}
    folded = np.array([spellings.setdefault(x.lower(), len(spellings)) for x in lexicon], int)
    is_capital = np.array([word[:1].isupper() for word in lexicon], bool)[words]
    is_edge = np.zeros(count + 1, bool)
    is_edge[starts] = True

    # A group is a word within a document, in any case.
    firsts = starts if documents is None else starts[documents]
    owners = np.searchsorted(firsts, np.arange(count), "right")
    is_capital &= np.bincount(owners)[owners] >= MIN_TOKENS
    groups = np.unique(owners * len(spellings) + folded[words], return_inverse=True)[1]
    is_inner = is_capital & ~is_edge[:-1]
    has_lower = np.bincount(groups, ~is_capital)[groups] > 0
    has_inner = np.bincount(groups, is_inner)[groups] > is_inner

    is_name = is_inner | (is_capital & (has_inner | ~has_lower))
    joined = np.append(is_name, False) & np.append(False, is_name) & ~is_edge
    names = np.flatnonzero(is_name)
    runs = (~joined[names]).cumsum() - 1
    first, last = names[~joined[names]][runs], names[~joined[names + 1]][runs]
    # For each name, its mention in the longest run, and of those the earliest.
    order = np.lexsort((first - last, groups[names]))
    best = order[np.searchsorted(groups[names][order], groups[names])]
    first, last, mention = first[best], last[best], names[best]

    cells, own = np.zeros((count, len(COLUMNS), 2), np.uint32), table.fields[:, 0]
    marks = len(table.text) + np.arange(len(_MARKS))[:, None] + [0, 1]
    cells[is_capital, 0] = marks[(has_lower + 2 * has_inner)[is_capital]]
    cells[names, 1] = marks[4 + joined[mention] + 2 * joined[mention + 1]]
    cells[names, 2], cells[names, 3] = own[first], own[last]
    cells[names, 4] = own[first - 1] * ~is_edge[first, None]
    cells[names, 5] = own[(last + 1) % max(count, 1)] * ~is_edge[last + 1, None]
    fields = np.concatenate([table.fields, cells], 1)
    return table._replace(text=bytes(table.text) + _MARKS, fields=fields)

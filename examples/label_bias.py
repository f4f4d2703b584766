"""Label bias: a MEMM cannot tell "rib" from "rob" (Lafferty, McCallum and Pereira, 2001).

Each word has its own path of states, and a state sees only the current letter. The paths part at
"r", which says nothing. After that each state has one successor, to which a MEMM must give all of
its probability, whatever the letter. So it always takes the commoner path.
"""

import trfkit

PATHS = {"rib": ["r1", "i", "b"], "rob": ["r2", "o", "b"]}
GRAPH = [(None, "r1"), ("r1", "i"), ("i", "b"), (None, "r2"), ("r2", "o"), ("o", "b"), ("b", None)]
WORDS = ["rib"] * 300 + ["rob"] * 100


def chance_of_the_right_path(kind: type, word: str) -> float:
    model = kind(template=["U:%x[0,0]", "B"], allowed_transitions=GRAPH)
    model.fit([list(each) for each in WORDS], [PATHS[each] for each in WORDS])
    [ranked] = model.predict_nbest([list(word)], 2)
    return next(chance for path, chance in ranked if path == PATHS[word])


if __name__ == "__main__":
    print("       rib   rob")
    for kind in trfkit.MEMM, trfkit.CRF, trfkit.HMM:
        chances = (f"{chance_of_the_right_path(kind, word):.2f}" for word in PATHS)
        print(f"{kind.__name__:4}", *chances, sep="  ")

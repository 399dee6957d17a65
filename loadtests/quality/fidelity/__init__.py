"""`paceline eval --fidelity`: how far each build strays from its reference, on prompts that have no answers.

prompts                 the user's prompts, or the built-in ones
pairs                   which build is compared with which
replies, engine         a build's greedy replies, token by token
traits                  what its engine can do, and whether two builds share a tokenizer
agreement, tool_calls   one reply against the reference's
comparing               the order of the work
folder                  what has been found so far, on disk
figures, summary        the figures and their intervals
display                 what the terminal shows
"""

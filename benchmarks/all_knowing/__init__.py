"""A router on the fake clock that knows what no real one can, to show how much there is left to gain.

It reads the engines' true speeds, queues and caches, each reply's true length, and each session's future. It plans a
home for every conversation (homes.py), sends a lone request where it adds the least latency to everyone, and holds
requests back so that short ones go first (lane.py). It plays a run with several strategies, and keeps the best.

It is a strong heuristic and no proven bound: a better router may exist, and a real one may beat it on some seed. It
aims at the scored mean alone, and will let a few long requests time out where that lowers it. So its first-token tail
and its time-outs are nothing to aim for.
"""

"""A reference router in the style of llm-d's default scheduling profile.

This is our re-implementation. It is not llm-d, and its figures are not llm-d's. The scores, their weights and the
scrape interval follow kubernetes-sigs/gateway-api-inference-extension v1.5.0:

    3 x the share of the prompt's blocks that were sent to the engine before
    2 x its waiting requests, from 1 for the fewest in the fleet to 0 for the most
    2 x the share of its KV cache that is free

The highest sum wins, and ties are drawn. One difference favours this copy: it matches the whole prompt, where that
release stops after 256 blocks unless told otherwise.
"""

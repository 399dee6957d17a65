"""Works out the top-1 agreement again with transformers, on the text that `paceline eval --fidelity --out` stored.

    python agreement_by_transformers.py FOLDER PROMPTS.jsonl TOKENIZER_FOLDER REFERENCE.gguf TARGET.gguf

It needs torch, transformers, accelerate and gguf, and uses nothing of Paceline's.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def stored_replies(folder, prompts, tokenizer):
    """Each reply's prompt and its own tokens, as ids."""
    for entry in read_lines(folder / "reference.jsonl"):
        if entry["type"] != "written" or "tools" in (prompt := prompts[entry["prompt"] - 1]):
            continue
        messages = [{"role": "user", "content": prompt["prompt"]}]
        asked = tokenizer.encode(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))
        reply = entry["reply"]
        yield asked, tokenizer.encode(reply["text"]) + [tokenizer.eos_token_id] * reply["ended"]


@torch.no_grad()
def likeliest_tokens(gguf, replies):
    model = AutoModelForCausalLM.from_pretrained(gguf.parent, gguf_file=gguf.name, dtype=torch.float32)
    logits = [model(torch.tensor([asked + written])).logits[0, len(asked) - 1 : -1] for asked, written in replies]
    return torch.cat([each.argmax(-1) for each in logits])


def main(folder, prompts, tokenizer, reference, target):
    replies = list(stored_replies(folder, read_lines(prompts), AutoTokenizer.from_pretrained(tokenizer)))
    stored = torch.tensor([token for _, written in replies for token in written])
    theirs = likeliest_tokens(reference, replies)
    ours = likeliest_tokens(target, replies)
    print(f"{len(stored)} tokens")
    print(f"The target picks the stored token: {(ours == stored).float().mean():.2%}")
    print(f"The target picks the reference's:  {(ours == theirs).float().mean():.2%}")
    print(f"The reference picks the stored one: {(theirs == stored).float().mean():.2%}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

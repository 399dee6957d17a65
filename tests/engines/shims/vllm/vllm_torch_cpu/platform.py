"""vLLM's own CPU platform, with plain PyTorch for the C++ kernels that the PyPI wheel lacks."""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum


class TorchCpuPlatform(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        return CpuArchEnum.OTHER  # selects the model runner that needs no Triton

    @classmethod
    def import_kernels(cls):
        for name, fn in KERNELS.items():
            setattr(torch.ops._C, name, fn)

    @classmethod
    def register_triton_kernel_overrides(cls):  # called once in the worker, before the model loads
        from vllm import _cpu_ops as ops
        from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding

        RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
        ops.cpu_attn_get_scheduler_metadata = lambda **_: None
        ops.cpu_attn_reshape_and_cache = store_kv
        ops.cpu_attention_with_kv_cache = attend


KERNELS = {"init_cpu_memory_env": lambda nodes: None}


def kernel(fn):
    KERNELS[fn.__name__ + "_cpu"] = fn


def rows(idx, starts):
    """(batch row, request slot, first token, end token) for each request of a batch."""
    starts = starts.tolist()
    return [(i, r, starts[i], starts[i + 1]) for i, r in enumerate(idx.tolist())]


def store_kv(key, value, key_cache, value_cache, slots, *_, **__):
    live = (slots >= 0).nonzero()[:, 0]
    block, offset = slots[live] // key_cache.shape[2], slots[live] % key_cache.shape[2]
    key_cache[block, :, offset], value_cache[block, :, offset] = key[live], value[live]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    for i, n, a, b in rows(seq_lens, query_start_loc):
        blocks = block_table[i, : -(-n // key_cache.shape[2])]
        k, v = (c[blocks].transpose(0, 1).flatten(1, 2)[None, :, :n] for c in (key_cache, value_cache))
        mask = torch.ones(b - a, n, dtype=torch.bool).tril(n - (b - a)) if b - a > 1 else None
        output[a:b] = torch.nn.functional.scaled_dot_product_attention(
            query[a:b].transpose(0, 1)[None], k, v, mask, scale=scale, enable_gqa=True
        )[0].transpose(0, 1)


@kernel
def gather_block_table(table, out, idx, num_blocks, _padded):
    for i, r in enumerate(idx.tolist()):
        out[i, : num_blocks[r]] = table[r, : num_blocks[r]]


@kernel
def compute_slot_mapping(table, slots, idx, starts, pos, size, enabled, pad):
    slots.fill_(pad)
    for _, r, a, b in rows(idx, starts) if enabled else ():
        slots[a:b] = table[r, pos[a:b] // size] * size + pos[a:b] % size


@kernel
def prepare_prefill_inputs(ids, _next, idx, starts, tokens, prefill_len, done):
    for _, r, a, b in rows(idx, starts):
        if done[r] < prefill_len[r]:
            ids[a:b] = tokens[r, done[r] : done[r] + b - a]


@kernel
def prepare_pos_seq_lens(idx, starts, done, pos, seq_lens):
    seq_lens.zero_()
    for i, r, a, b in rows(idx, starts):
        seq_lens[i], pos[a:b] = done[r] + b - a, done[r] + torch.arange(b - a)


@kernel
def combine_sampled_and_draft_tokens(ids, idx, last, starts, seq_lens, prefill_len, *_):
    for i, r, _, b in rows(idx, starts):
        if seq_lens[i] > prefill_len[r]:
            ids[b - 1] = last[r].item()
    return starts[1 : len(idx) + 1].long() - 1


@kernel
def post_update(idx, done, last, counts, sampled, num_sampled, rejected, starts, tokens, total):
    for i, r, a, b in rows(idx, starts):
        if r < 0:
            continue
        for token in sampled[i, : num_sampled[i]].tolist():
            last[r] = tokens[r, total[r]] = token
            total[r] += 1
            if counts is not None:
                counts[r, token] += 1
        done[r] += b - a - rejected[i]


@kernel
def gumbel_sample(logits, idx, temperature, seeds, pos, apply_temperature, *_):
    out = logits.argmax(-1)
    for i, r in enumerate(idx.tolist()):
        if temperature[r] > 0:
            rng = torch.Generator().manual_seed(hash((int(seeds[r]), int(pos[i]))))
            probs = (logits[i] / (temperature[r] if apply_temperature else 1)).softmax(-1)
            out[i] = torch.multinomial(probs, 1, generator=rng)
    return out


@kernel
def apply_logit_bias(logits, idx, pos, n_allowed, allowed, n_bias, bias_ids, bias, min_lens, n_stop, _, stop, __):
    for i, r in enumerate(idx.tolist()):
        if n_allowed[r]:
            logits[i] += torch.full_like(logits[i], -torch.inf).index_fill(0, allowed[r, : n_allowed[r]].long(), 0)
        logits[i, bias_ids[r, : n_bias[r]]] += bias[r, : n_bias[r]]
        if pos[i] + 1 < min_lens[r]:
            logits[i, stop[r, : n_stop[r]]] = -torch.inf

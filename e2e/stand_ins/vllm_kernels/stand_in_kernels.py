"""A vLLM plugin that stands in for the compiled CPU kernels, which the wheel on PyPI lacks.

With it the real engine runs on its CPU platform: the arguments, the processes, the scheduler, the
paged cache, the model, the grammars and the detokenizer. It is slow, and only for tests. It does
no speculative decoding, sliding window or encoder attention.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention


def register():
    from vllm import _cpu_ops, triton_utils
    from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
    from vllm.platforms import CpuArchEnum
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.sample.ops import topk_topp_sampler as sampler

    assert not triton_utils.HAS_TRITON
    # On x86 vLLM insists on a Triton compiler for the CPU. Elsewhere it calls the kernels below.
    CpuPlatform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
    RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
    sampler.apply_top_k_top_p_cpu = sampler.apply_top_k_top_p_pytorch
    torch.ops._C.init_cpu_memory_env = lambda _: None
    for name, function in KERNELS.items():
        assert hasattr(_cpu_ops, name), name
        setattr(_cpu_ops, name, function)


def spans(slots, starts):
    """Yields each request's row in the batch, its slot in the state and its range of tokens."""
    starts = starts.tolist()
    for row, slot in enumerate(slots.tolist()):
        yield row, slot, starts[row], starts[row + 1]


def gather_blocks(table, output, slots, counts, _):
    for row, slot in enumerate(slots.tolist()):
        output[row, : counts[slot]] = table[slot, : counts[slot]]


def map_slots(table, mapping, slots, starts, positions, size, enabled, padding):
    mapping.fill_(padding)
    for _, slot, start, end in spans(slots, starts) if enabled else ():
        at = positions[start:end]
        mapping[start:end] = table[slot, at // size] * size + at % size


def fill_prompts(ids, _, slots, starts, tokens, prompt_lengths, computed):
    for _, slot, start, end in spans(slots, starts):
        if computed[slot] < prompt_lengths[slot]:
            ids[start:end] = tokens[slot, computed[slot] : computed[slot] + end - start]


def fill_positions(slots, starts, computed, positions, lengths):
    lengths.zero_()
    for row, slot, start, end in spans(slots, starts):
        lengths[row] = computed[slot] + end - start
        positions[start:end] = computed[slot] + torch.arange(end - start)


def fill_sampled(ids, slots, last, starts, lengths, prompt_lengths, *_):
    for row, slot, _, end in spans(slots, starts):
        if lengths[row] > prompt_lengths[slot]:
            ids[end - 1] = last[slot].item()
    return starts[1 : len(slots) + 1].long() - 1


def record(slots, computed, last, seen, sampled, counts, _, starts, tokens, totals):
    for row, slot, start, end in spans(slots, starts):
        computed[slot] += end - start
        if counts[row]:
            token = sampled[row, 0].item()
            last[slot] = tokens[slot, totals[slot]] = token
            totals[slot] += 1
            if seen is not None:
                seen[slot, token] += 1


def sample(logits, slots, temperatures, seeds, positions, scale, *_):
    chosen = logits.argmax(dim=-1)
    for row, slot in enumerate(slots.tolist()):
        if temperatures[slot]:
            seed = hash((seeds[slot].item(), positions[row].item())) % (1 << 63)
            odds = (logits[row].float() / (temperatures[slot] if scale else 1)).softmax(-1)
            chosen[row] = odds.multinomial(1, generator=torch.Generator().manual_seed(seed))
    return chosen


def bias(logits, slots, positions, n_allowed, allowed, n_biased, biased, by, least, n_stops, *rest):
    _, stops, _ = rest
    for row, slot in enumerate(slots.tolist()):
        if n_allowed[slot]:
            barred = torch.ones_like(logits[row], dtype=torch.bool)
            barred[allowed[slot, : n_allowed[slot]].long()] = False
            logits[row, barred] = -torch.inf
        logits[row, biased[slot, : n_biased[slot]].long()] += by[slot, : n_biased[slot]]
        if positions[row] + 1 < least[slot]:
            logits[row, stops[slot, : n_stops[slot]].long()] = -torch.inf


def cache(key, value, keys, values, mapping, *_, **__):
    """A cache is [block, head, token, width]."""
    rows = (mapping >= 0).nonzero().flatten()
    size = keys.shape[2]
    keys[mapping[rows] // size, :, mapping[rows] % size] = key[rows]
    values[mapping[rows] // size, :, mapping[rows] % size] = value[rows]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **more):
    for row, length, start, end in spans(seq_lens, query_start_loc):
        blocks = block_table[row, : -(-length // key_cache.shape[2])].long()
        keys, values = (
            c[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for c in (key_cache, value_cache)
        )
        mask = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        output[start:end] = scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            keys,
            values,
            mask,
            scale=more["scale"],
            enable_gqa=True,
        ).transpose(0, 1)


KERNELS = {
    "gather_block_table_cpu": gather_blocks,
    "compute_slot_mapping_cpu": map_slots,
    "prepare_prefill_inputs_cpu": fill_prompts,
    "prepare_pos_seq_lens_cpu": fill_positions,
    "combine_sampled_and_draft_tokens_cpu": fill_sampled,
    "post_update_cpu": record,
    "gumbel_sample_cpu": sample,
    "apply_logit_bias_cpu": bias,
    "cpu_attn_get_scheduler_metadata": lambda **_: None,
    "cpu_attn_reshape_and_cache": cache,
    "cpu_attention_with_kv_cache": attend,
}

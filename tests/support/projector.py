"""A vision projector of random weights, small enough for tests, that real llama-server loads beside synthetic:tiny."""

import numpy as np
from gguf import GGUFWriter

IMAGE, PATCH, WIDTH, FEED_FORWARD, HEADS = 64, 8, 64, 128, 2


def write_projector(path, model_width=256, seed=0):
    """Of Gemma 3's kind, which needs no special tokens in the vocabulary. An image becomes four tokens."""
    writer = GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", "gemma3")
    counts = {
        "image_size": IMAGE,
        "patch_size": PATCH,
        "embedding_length": WIDTH,
        "feed_forward_length": FEED_FORWARD,
        "block_count": 1,
        "projection_dim": model_width,
        "attention.head_count": HEADS,
    }
    for key, count in counts.items():
        writer.add_uint32(f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)

    shapes = {
        "v.patch_embd": (WIDTH, 3, PATCH, PATCH),
        "v.position_embd": ((IMAGE // PATCH) ** 2, WIDTH),
        **{f"v.blk.0.attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")},
        "v.blk.0.ffn_up": (FEED_FORWARD, WIDTH),
        "v.blk.0.ffn_down": (WIDTH, FEED_FORWARD),
        "mm.input_projection": (WIDTH, model_width),
    }
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.05, shape).astype(np.float32))
    for norm in ("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln", "mm.soft_emb_norm"):
        writer.add_tensor(f"{norm}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

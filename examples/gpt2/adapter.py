"""From the checkpoint's weights to the port's."""

from typing import Any

import numpy as np
from max.graph.weights import WeightData, Weights

NAMES = {
    "transformer.": "",
    "wte.": "token_table.",
    "wpe.": "position_table.",
    "ln_1.": "before_mixing.",
    "attn.c_attn.": "mixer.fused.",
    "attn.c_proj.": "mixer.merge.",
    "ln_2.": "before_feeding.",
    "mlp.c_fc.": "feed.widen.",
    "mlp.c_proj.": "feed.narrow.",
    "ln_f.": "last_norm.",
    "h.": "stack.",
}


def adapt(checkpoint: dict[str, Weights], **_: Any) -> dict[str, WeightData]:
    adapted = {}
    for name, weight in checkpoint.items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue  # the causal mask, which old checkpoints store
        values = np.from_dlpack(weight.data().data)
        if ".c_" in name and values.ndim == 2:
            values = values.T  # Conv1D stores [in, out], and Linear takes [out, in]
        for old, new in NAMES.items():
            name = name.replace(old, new)
        adapted[name] = WeightData.from_numpy(np.ascontiguousarray(values), name)
    return adapted

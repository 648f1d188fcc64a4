"""Model FLOPs utilisation and the roofline, from a workload card and the step time.

MFU is FLOP/s over the maker's dense peak. A step is batch_size * seq_len tokens, and a token costs
6 (N - N_emb) + 12 * layers * heads * head_dim * seq_len FLOPs, or a third of that in inference.
The roofline's memory traffic is an estimate: a device's weights three times (once in inference),
and each activation written and read.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from autotune.whatif.timelines import Unknown
from autotune.workloads.card import Card


class _Peaks(NamedTuple):
    """The vendor's peaks for dense tensor operations. For 32 bits that is TF32, if it has it."""

    name: str
    pattern: str
    tflops_by_width: dict[int, float]
    memory_gb_per_s: float


_HOPPER = {4: 494.7, 2: 989.4, 1: 1978.9}
_HOPPER_NVL = {4: 417.5, 2: 835.5, 1: 1670.5}
_BLACKWELL = {4: 1125.0, 2: 2250.0, 1: 4500.0}
_GRACE_BLACKWELL = {4: 1250.0, 2: 2500.0, 1: 5000.0}
_CDNA3 = {4: 653.7, 2: 1307.4, 1: 2614.9}
# Slices of a GPU, and parts that a pattern below would take for their siblings.
_NOT_LISTED = re.compile(r"mig|grid|\dc$|v100s(?!xm)|gv100|gh200.*144g")
# The first match counts.
_DEVICES = (
    _Peaks("V100 PCIe", "v100.*pcie", {4: 14, 2: 112}, 900),
    _Peaks("V100", "v100", {4: 15.7, 2: 125}, 900),
    _Peaks("A100 80 GB PCIe", "a100(?=.*80g)(?=.*pcie)", {4: 156, 2: 312}, 1935),
    _Peaks("A100 80 GB", "a100(?!0).*80g", {4: 156, 2: 312}, 2039),
    _Peaks("A100 40 GB", "a100(?!0)", {4: 156, 2: 312}, 1555),
    _Peaks("H100 PCIe", "h100.*pcie", {4: 378, 2: 756, 1: 1513}, 2000),
    _Peaks("H100 NVL", "h100.*nvl", _HOPPER_NVL, 3900),
    _Peaks("H100 SXM", "h100", _HOPPER, 3350),
    _Peaks("GH200", "gh200", _HOPPER, 4000),
    _Peaks("H200 NVL", "h200.*(nvl|pcie)", _HOPPER_NVL, 4800),
    _Peaks("H200", "h200", _HOPPER, 4800),
    _Peaks("GB200", "gb200", _GRACE_BLACKWELL, 8000),
    _Peaks("B200", "b200", _BLACKWELL, 7700),
    _Peaks("GB300", "gb300", _GRACE_BLACKWELL, 8000),
    _Peaks("B300", "b300", _BLACKWELL, 7700),
    _Peaks("L40S", "l40s", {4: 183, 2: 362, 1: 733}, 864),
    _Peaks("MI300X", "mi300x", _CDNA3, 5300),
    _Peaks("MI325X", "mi325x", _CDNA3, 6000),
    _Peaks("MI355X", "mi355x", {2: 2516.6, 1: 5033.2}, 8000),
)
# Korthikanti et al. 2022: a transformer layer keeps 17 values per token and hidden unit.
_ACTIVATIONS = 17


@dataclass(frozen=True, kw_only=True)
class Efficiency:
    device: str
    mfu: float
    tflops: float
    """Achieved, per device."""
    peak_tflops: float
    memory_gb_per_s: float
    flops_per_byte: float
    """An estimate from the model's shape: a trace does not count memory traffic."""
    ridge_flops_per_byte: float
    bound: str
    """`compute` or `memory`."""


def efficiency(
    card: Card, step_us: float, traced_device: str | None, traced_ranks: int | None
) -> Efficiency | Unknown:
    model, devices = card.device_model or traced_device, card.devices or traced_ranks
    needed = {
        "num_params": card.parameters,
        "num_params_embedding": card.embedding_parameters,
        "num_layers": card.layers,
        "num_heads": card.heads,
        "head_dim": card.head_dim,
        "batch_size": card.batch_size,
        "seq_len": card.sequence_length,
        "precision": card.precision,
        "xpu_spec.model": model,
        "xpu_spec.total_count": devices,
    }
    if missing := [name for name, value in needed.items() if value is None]:
        return Unknown(f"the card lacks {', '.join(missing)}")
    assert card.parameters and card.layers and card.batch_size and card.sequence_length and devices
    for name in (model, traced_device):
        if _NOT_LISTED.search(_folded(name)):
            return Unknown(f'no peak is known for "{name}", which is a slice or a variant')
    # A card's "a100" leaves open what the trace's "A100-SXM4-80GB" says.
    device, traced = _device(model), _device(traced_device)
    if device is None:
        known = ", ".join(dict.fromkeys(each.name.split()[0] for each in _DEVICES))
        return Unknown(f'no peak is known for "{model}", only for {known}')
    if traced and traced.name.split()[0] == device.name.split()[0]:
        device = min(device, traced, key=_DEVICES.index)
    bits = re.search("32|16|8", card.precision or "")
    width = int(bits[0]) // 8 if bits else 0
    if width not in device.tflops_by_width:
        return Unknown(f'no peak is known for "{card.precision}" on {device.name}')

    passes = 1 if card.phase == "inference" else 3
    hidden = (card.heads or 0) * (card.head_dim or 0)
    dense = (card.active_parameters or card.parameters) - (card.embedding_parameters or 0)
    tokens = card.batch_size * card.sequence_length / devices
    flops = tokens * passes * (2 * dense + 4 * card.layers * hidden * card.sequence_length)
    tflops, peak = flops / step_us / 1e6, device.tflops_by_width[width]
    if not 0 < tflops <= peak:
        return Unknown(
            f"the card implies {tflops / peak:.0%} of the peak, so it does not describe this step"
        )
    shards = card.parallelism.get("tp", 1) * card.parallelism.get("pp", 1)
    values = passes * card.parameters / shards + 2 * _ACTIVATIONS * tokens * hidden * card.layers
    intensity, ridge = flops / (values * width), peak * 1e3 / device.memory_gb_per_s
    return Efficiency(
        device=device.name,
        mfu=tflops / peak,
        tflops=tflops,
        peak_tflops=peak,
        memory_gb_per_s=device.memory_gb_per_s,
        flops_per_byte=intensity,
        ridge_flops_per_byte=ridge,
        bound="compute" if intensity >= ridge else "memory",
    )


def _device(name: str | None) -> _Peaks | None:
    return next((device for device in _DEVICES if re.search(device.pattern, _folded(name))), None)


def _folded(name: str | None) -> str:
    return re.sub(r"[\s_-]", "", (name or "").lower())

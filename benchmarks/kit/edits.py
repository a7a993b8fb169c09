"""Mistakes and re-layouts that a weight adapter can make, on a dictionary of NumPy arrays."""

import numpy as np


def apply_edits(w, edits):
    for name, *arguments in edits:
        globals()[name](w, *arguments)


def drop(w, *names):
    for name in names:
        w[name] = np.zeros_like(w[name])  # what MAX binds for a name that the adapter lost


def swap(w, a, b):
    w[a], w[b] = w[b], w[a]


def copy(w, target, source):
    w[target] = w[source].copy()


def transpose(w, name):
    w[name] = w[name].T.reshape(w[name].shape)


def scale(w, name, factor):
    w[name] = w[name] * np.float32(factor)


def shift(w, name, amount):
    w[name] = w[name] + np.float32(amount)


def round_to_bfloat16(w, name):
    bits = np.ascontiguousarray(w[name]).view(np.uint32)
    w[name] = ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)


def poison(w, name, value):
    w[name] = w[name].copy()
    w[name][3, 5] = float(value)


def add_noise(w, name, size):
    noise = np.random.default_rng(0).normal(size=w[name].shape) * size * w[name].std()
    w[name] = (w[name] + noise).astype(np.float32)


def roll(w, name, steps, axis=0):
    w[name] = np.roll(w[name], steps, axis)


def interleave(w, name, head_dim):
    """The permutation that llama.cpp applies to Q and K."""
    rows, columns = w[name].shape
    w[name] = w[name].reshape(-1, 2, head_dim // 2, columns).swapaxes(1, 2).reshape(rows, columns)


def split_in_order(w, names, order):
    """Fuse the matrices in `order`, and split them as if they were in the order of `names`."""
    fused = np.concatenate([w[names[at]] for at in order])
    ends = np.cumsum([len(w[name]) for name in names])[:-1]
    w.update(zip(names, np.split(fused, ends), strict=True))


def split_alternating(w, a, b):
    fused = np.concatenate([w[a], w[b]])
    w[a], w[b] = fused[0::2], fused[1::2]


def fold(w, norm, *projections):
    for name in projections:
        w[name] = w[name] * w[norm]
    w[norm] = np.ones_like(w[norm])

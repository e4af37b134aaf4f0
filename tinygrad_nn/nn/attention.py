"""Attention: the function, the layer with several heads, and the transformer's encoder layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Value
from tinygrad_nn.nn import init
from tinygrad_nn.nn.activations import Activation, activation_function, activation_name
from tinygrad_nn.nn.arguments import as_floats, as_input, as_value, broadcasts_to, cast, count, within
from tinygrad_nn.nn.dense import Layer, dense
from tinygrad_nn.nn.dropout import Dropout, chances
from tinygrad_nn.nn.formulas import attention as formulas
from tinygrad_nn.nn.module import Bias, Module, called, watched
from tinygrad_nn.nn.normalization import LayerNorm
from tinygrad_nn.nn.summary import unusual
from tinygrad_nn.ops import Array, Shape


def _as_mask(name: str, mask: Any) -> Value:
    mask = as_value(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(
            f"{name} is boolean, or floats to add to the scores, but it is {mask.dtype}. Compare it, as in mask == 0."
        )
    return mask


@pure
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """softmax(query @ key.T * scale) @ value, for shapes (..., L, E), (..., S, E) and (..., S, Ev).

    `attn_mask` is True where a query may see a key, or floats to add to the scores. With `is_causal`, query i sees
    keys 0 to i. A query that sees no key gives zeros. With `enable_gqa`, groups of the query's heads share a key's.

    >>> nn.scaled_dot_product_attention(np.ones((2, 4)), np.ones((2, 4)), [[2.0], [4.0]], is_causal=True).data
    array([[2.],
           [3.]])
    """
    query, key, value = as_floats(query), as_floats(key), as_floats(value)
    given = query.shape, key.shape, value.shape
    if enable_gqa and min(map(len, given)) > 2:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    stack = _stack_shape(query.shape, key.shape, value.shape)
    if stack is None:
        raise ValueError(
            "scaled_dot_product_attention takes a query (..., L, E), a key (..., S, E) and a value (..., S, Ev), with "
            f"S and E above 0 and leading axes that broadcast, but they have shapes {given}."
        )
    dtype = np.result_type(query.dtype, key.dtype, value.dtype)
    query, key, value = (cast(x, dtype) for x in (query, key, value))
    if query.shape[:-2] != stack:
        query = np.broadcast_to(query, stack + query.shape[-2:])
    masks = [] if attn_mask is None else [_as_mask("attn_mask", attn_mask)]
    if masks and not broadcasts_to(masks[0].shape, scores := (*query.shape[:-1], key.shape[-2])):
        raise ValueError(
            f"attn_mask has shape {masks[0].shape}, which does not broadcast to the scores' shape, {scores}. "
            "For a mask of each sample's keys, pass mask[:, None, None, :]."
        )
    masks = [mask if mask.ndim > 1 else mask.reshape(1, -1) for mask in masks]
    return _attend(query, key, value, masks, within("dropout_p", dropout_p, 0, 1), is_causal, scale, False)[0]


def _for_each_head(x: Value, heads: int) -> Array:
    *batch, own, length, width = x.shape
    if own == heads or not own or heads % own:
        return x
    return np.broadcast_to(x[..., None, :, :], (*batch, own, heads // own, length, width)).reshape(
        *batch, heads, length, width
    )


def _stack_shape(query: Shape, key: Shape, value: Shape) -> Shape | None:
    """The leading axes of the result, or None if the shapes do not go together."""
    if min(map(len, (query, key, value))) < 2 or query[-1] != key[-1] or key[-2] != value[-2] or 0 in key[-2:]:
        return None
    try:
        return np.broadcast_shapes(query[:-2], key[:-2], value[:-2])
    except ValueError:
        return None


def _attend(
    query: Array,
    key: Array,
    value: Array,
    masks: Sequence[Array],
    p: float,
    is_causal: bool,
    scale: float | None,
    need_weights: bool,
) -> tuple[Value, Any]:
    """The result, and the weights or None."""
    others = [*masks, *(chances(p) if p else ())]
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else float(scale)
    settings = {"masks": len(masks), "is_causal": bool(is_causal), "scale": scale}
    weights = formulas.attention_weights(query, key, *others, **settings) if need_weights else None
    if weights is not None and query.shape[-2] <= formulas.MOST_AT_ONCE:
        return weights @ value, weights
    # This does not read the weights, so `jit` leaves them out if the caller drops them.
    return formulas.attention(query, key, value, *others, **settings), weights


class MultiheadAttention(Module):
    """Project queries, keys and values, attend with `num_heads` slices of each, and project the joined results.

    >>> x = np.ones((2, 5, 8))
    >>> output, weights = nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x, is_causal=True)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: Any = np.float32,
    ) -> None:
        width = self.embed_dim = count("embed_dim", embed_dim)
        self.num_heads, self.dropout = count("num_heads", num_heads), within("dropout", dropout, 0, 1)
        if width % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={width}: each head takes an equal share.")
        self.head_dim, self.batch_first = width // self.num_heads, bool(batch_first)
        self.kdim = width if kdim is None else count("kdim", kdim)
        self.vdim = width if vdim is None else count("vdim", vdim)
        self.add_zero_attn = bool(add_zero_attn)

        def glorot(n_out: int, n_in: int) -> Value:
            return init.weights((n_out, n_in), n_in, n_out, None, dtype)

        is_packed = self.kdim == self.vdim == width
        self.in_proj_weight = glorot(3 * width, width) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else glorot(width, n_in) for n_in in (width, self.kdim, self.vdim)
        )
        self.in_proj_bias = init.biases((3 * width,), dtype) if bias else None
        self.bias_k, self.bias_v = (
            Bias(glorot(width, 1).data.reshape(1, 1, width)) if add_bias_kv else None for _ in range(2)
        )
        self.out_proj = Layer(width, width, bias=bias, dtype=dtype)

    @pure
    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Value, Any]:
        """The output, in the query's shape, and the weights (batch, L, S), or None without `need_weights`.

        A boolean mask is True where a key is *hidden*, and floats are added to the scores. `key_padding_mask` is
        (batch, S), and `attn_mask` is (L, S) or (batch x num_heads, L, S). `is_causal` needs no mask beside it.
        """
        inputs = [as_input(x) for x in (query, key, value)]
        self._check(*[x.shape for x in inputs])
        is_batch = inputs[0].ndim == 3
        q, k, v = (self._heads(self._projected(x, at)) for at, x in enumerate(inputs))
        masks = self._masks(key_padding_mask, attn_mask, (*q.shape[:-1], k.shape[-2]), is_batch)
        if self.bias_k is not None or self.add_zero_attn:
            k, v, masks = self._with_extra_keys(q, k, v, masks, is_causal)
            is_causal = False
        p = within("dropout", watched(self, "dropout"), 0, 1) if self.training else 0
        y, weights = _attend(q, k, v, masks, p, is_causal, None, need_weights)
        y = y.transpose((2, 0, 1, 3) if is_batch and not self.batch_first else (0, 2, 1, 3))
        if need_weights:
            weights = weights.mean(axis=1) if average_attn_weights else weights
            weights = weights if is_batch else weights[0]
        return self.out_proj(y.reshape(inputs[0].shape)), weights

    def _check(self, query: Shape, key: Shape, value: Shape) -> None:
        batch = 0 if self.batch_first else 1
        is_right = len(query) == len(key) == len(value) and len(query) in (2, 3) and key[:-1] == value[:-1]
        is_right = is_right and (query[-1], key[-1], value[-1]) == (self.embed_dim, self.kdim, self.vdim)
        if not is_right or (len(query) == 3 and query[batch] != key[batch]) or not key[(len(key) - 2) * (1 - batch)]:
            layout = "batch, {}" if self.batch_first else "{}, batch"
            raise ValueError(
                f"{called(self)} takes a query ({layout.format('L')}, {self.embed_dim}), a key ({layout.format('S')}, "
                f"{self.kdim}) and a value ({layout.format('S')}, {self.vdim}), or all three with no batch axis, but "
                f"they have shapes {query}, {key} and {value}. batch_first= chooses the first two axes."
            )

    def _projected(self, x: Array, at: int) -> Array:
        rows, own = (
            slice(at * self.embed_dim, (at + 1) * self.embed_dim),
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
        )
        weight = own[at] if self.in_proj_weight is None else self.in_proj_weight[rows]
        bias = () if self.in_proj_bias is None else (self.in_proj_bias[rows],)
        return dense(x, weight, *bias, activation="identity")

    def _heads(self, x: Array) -> Array:
        """From the user's layout to (batch, heads, steps, head_dim)."""
        axes = (1, 2, 0, 3) if x.ndim == 3 and not self.batch_first else (0, 2, 1, 3)
        return x.reshape(*(1, *x.shape[:-1])[-2:], self.num_heads, self.head_dim).transpose(axes)

    def _masks(self, padding: Any, mask: Any, scores: Shape, is_batch: bool) -> list[Array]:
        """Both masks in the form that the function takes."""
        batch, heads, length, keys = scores
        forms: dict[str, tuple[Any, dict[Shape, Shape]]] = {
            "key_padding_mask": (padding, {(batch, keys) if is_batch else (keys,): (batch, 1, 1, keys)}),
            "attn_mask": (mask, {scores[2:]: scores[2:], (batch * heads, length, keys): scores}),
        }
        found = []
        for name, (given, shapes) in forms.items():
            if given is not None:
                given = _as_mask(name, given)
                if given.shape not in shapes:
                    raise ValueError(
                        f"For this input the {name} of {called(self)} must have shape "
                        f"{' or '.join(map(str, shapes))}, not {given.shape}. Check batch_first=."
                    )
                found.append((~given if given.dtype == bool else given).reshape(shapes[given.shape]))
        return found

    def _with_extra_keys(self, q: Array, k: Array, v: Array, masks: list[Array], is_causal: bool) -> Any:
        """The keys, values and masks with `bias_k` and a key of zeros at the end, which every query sees."""
        shape = (len(k), self.num_heads, 1, self.head_dim)

        def longer(x: Array, bias: Value | None) -> Array:
            learned = [] if bias is None else [np.broadcast_to(bias.reshape(shape[1:]), shape)]
            return np.concatenate([x, *learned, *[np.zeros(shape, x.dtype)] * self.add_zero_attn], axis=2)

        masks = [*masks, np.tri(q.shape[2], k.shape[2], dtype=bool)] if is_causal else masks
        added = (self.bias_k is not None) + self.add_zero_attn
        masks = [np.concatenate([m, np.full((*m.shape[:-1], added), m.dtype == bool, m.dtype)], -1) for m in masks]
        return longer(k, self.bias_k), longer(v, self.bias_v), masks

    def extra_repr(self) -> str:
        options = unusual(self, dropout=0, kdim=self.embed_dim, vdim=self.embed_dim, batch_first=False)
        return f"{self.embed_dim}, {self.num_heads}{options}"


class TransformerEncoderLayer(Module):
    """Self-attention and then two dense layers, each added to its input and normalised. A GPT is a stack of these.

    >>> layer = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True, norm_first=True)
    >>> layer(np.ones((2, 5, 8)), is_causal=True).shape
    (2, 5, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype)
        self.linear1 = Layer(d_model, dim_feedforward, bias=bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Layer(dim_feedforward, d_model, bias=bias, dtype=dtype)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation, self.norm_first = activation_function(activation), bool(norm_first)

    @pure
    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Value:
        """The masks are the `attn_mask` and `key_padding_mask` of `MultiheadAttention`."""

        def attended(x: Value) -> Value:
            options = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask, "is_causal": is_causal}
            return self.dropout1(self.self_attn(x, x, x, need_weights=False, **options)[0])

        def fed_forward(x: Value) -> Value:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = cast(as_value(src), self.self_attn.in_proj_weight.dtype)  # type: ignore[union-attr]
        for block, norm in ((attended, self.norm1), (fed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x

    def extra_repr(self) -> str:
        return f"activation={activation_name(self.activation)!r}{unusual(self, norm_first=False)}"

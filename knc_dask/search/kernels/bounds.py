"""Why screening never loses a clique.

All is in the frame. `D` is a row's true distance to a centre, `r` the radius and `g = D - r` the
gap. Row and centre are rounded to float32, moved by their leaf's origin, and packed, as `u` and
`v`.

1. Packing moves each point a known distance: the quantisation error, which is measured, plus
   roundings that `ROUNDING` times its norm covers. (Placing the centre rounds in proportion to its
   norm, which is at most the row's plus `D`.) By the triangle inequality, `Q = |u - v|` is within
   `e_row + e_center` of `D`, up to a relative error that step 3 absorbs.

2. The tile computes `S = |u|**2 + pad + |v|**2 - 2 u.v`. That cancels: it errs by up to
   `gamma * (|u| + |v|)**2`, where `gamma` counts the roundings in its longest sum. Since
   `|v| <= |u| + Q`, this is at most `5 gamma |u|**2 + 5 gamma Q**2`. With `pad = 6 gamma |u|**2`,
   `S` is positive and, up to a relative `5 gamma`, `S - 2 pad <= Q**2 <= S`. So `Q` is below
   `sqrt(S)` by at most `2 pad / sqrt(max(S, 2 pad))`. The least `S` in the leaf gives one
   such figure for all its centres; add it to `e_row`.

3. The rough root `s` is within a relative `eps` of `sqrt(S)`, where `eps` also takes up the
   relative errors above, and has room for the roundings of the sums below. Hence

       (1 - eps) s - r - e_center - e_row  <=  g  <=  (1 + eps) s - r + e_center + e_row.

4. With `lead = (r + e_center) / (1 - eps)`, `width = (1 + eps) lead - r + e_center` and the *key*
   `s - lead`, the bounds are

       (1 - eps) key - e_row  <=  g  <=  (1 + eps) key + width + e_row.

   One root serves a panel: its least `S` and largest `lead` bound all its gaps from below and,
   with a `width` made of that `lead` and its largest `e_center - r`, one of them from above.

If `k` cliques (or cliques of `k` classes) have upper bounds of at most `t`, no clique whose lower
bound is above `t` is among the `k` nearest, or ties with one. The rest are measured in float64.
"""

from knc_dask.search.kernels.lanes import inlined

ROUNDING = 2.0**-20  # sixteen float32 roundings
NO_LIMIT = 2.0**90  # above any real bound
FARTHEST = 2.0**55  # above any distance that is screened
PADDING = 2.0**120  # the squared norm and key of the places that fill up a panel: above any limit


@inlined
def tolerances(n_features: int, quantised: bool) -> tuple[float, float, float]:
    """`gamma`, `eps`, and the factor that covers the rounding of a sum over all the features."""
    every = (n_features + 8) * 2.0**-24
    gamma = (n_features // 64 + 8) * 2.0**-24 if quantised else every
    return gamma, 1.6 * 2.0**-12 + 5 * gamma, 1 + 2.0**-10 + 2 * every

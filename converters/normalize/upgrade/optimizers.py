"""Optimizers whose formulas changed after 1.x."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import row

row("adam", generations=(1,), fixed={"corrects_epsilon": False})
row("lamb", generations=(1,), fixed={"corrects_bias": False, "always_adapt": True})

"""Reads a listing's parameters, so that every agent takes the same ones for valid."""

import json
import re
from itertools import accumulate
from typing import Any

from hushmatch.protocol import limits

TEXT_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]')
DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


def read_params(text: str) -> dict[str, Any]:
    """Depth is counted first, because the depth at which `json` gives up depends on its caller's stack."""
    depths = accumulate(DEPTH_CHANGE.get(token, 0) for token in TEXT_OR_BRACKET.findall(text))
    if max(depths, default=0) > limits.MAX_PARAMS_DEPTH:
        raise ValueError(f"params are nested more than {limits.MAX_PARAMS_DEPTH} deep")
    if not isinstance(params := json.loads(text), dict):
        raise ValueError("params must be a dict")
    return params

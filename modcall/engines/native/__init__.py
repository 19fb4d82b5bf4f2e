"""modcall's own engine, a hidden Markov model (HMM). The modules in this package are private."""

from modcall.engines.native.context import (
    LAYERS,
    LEVEL_TERMS,
    WINDOW,
    Context,
    Network,
    level_features,
    network_inputs,
)
from modcall.engines.native.engine import NativeEngine, nearest_rate, using_models
from modcall.engines.native.hmm import CoarseAlignment
from modcall.engines.native.model import SignalModel, signal_models, store_signal_model

__all__ = [
    "LAYERS",
    "LEVEL_TERMS",
    "WINDOW",
    "CoarseAlignment",
    "Context",
    "NativeEngine",
    "Network",
    "SignalModel",
    "level_features",
    "nearest_rate",
    "network_inputs",
    "signal_models",
    "store_signal_model",
    "using_models",
]

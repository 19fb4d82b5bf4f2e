"""TensorFlow and Keras, set up for modcall, or an error that says how to install them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from modcall.errors import ModcallError
from modcall.files import silent_stderr


@contextmanager
def needing_extra() -> Iterator[None]:
    """Turn a failure to import a package of the extra `gcn` into an error that says what to do."""
    try:
        yield
    except ImportError as error:
        raise ModcallError(
            f"the graph network needs TensorFlow and scikit-learn ({error})\n"
            "  in modcall's source folder, run: pip install '.[gcn]'"
        ) from error


os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# On AMD processors oneDNN is off unless asked for, and an epoch takes half as long again.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# TensorFlow prints start-up messages before it reads its logging level.
with needing_extra(), silent_stderr():
    import keras
    import tensorflow as tf

__all__ = ["keras", "needing_extra", "tf"]

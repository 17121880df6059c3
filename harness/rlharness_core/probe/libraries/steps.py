"""Intercept the outermost `step` of every torch optimizer."""

import functools
import sys
import threading
from typing import Any


class StepListener:
    """Is told of each optimizer and each of its steps. A step that raises is never done."""

    def optimizer_made(self, optimizer: Any) -> None:
        """It has been built, or has been given more parameters."""

    def gradients_ready(self, optimizer: Any, loss: Any) -> Any:
        """The optimizer is about to use the gradients. Returns the loss of its closure, if any."""
        return loss

    def closure_called_again(self, optimizer: Any) -> None:
        """An optimizer such as L-BFGS has moved the parameters, and wants further gradients."""

    def step_delegated(self, optimizer: Any) -> None:
        """Another optimizer has called this one within its own step."""

    def step_done(self, optimizer: Any) -> None:
        """The parameters have their new values."""

    def step_failed(self, optimizer: Any) -> None:
        """The step raised an exception, which the trainer may catch."""


class _Nesting(threading.local):
    inside_step = False


def watch_steps(torch: Any, listener: StepListener) -> None:
    """Wrap each step inside torch's hooks, so that gradients are read as the optimizer gets them.

    A hook of our own would be left unpaired by an exception.
    """
    optimizer_class = torch.optim.Optimizer
    add_hooks, nesting = optimizer_class.profile_hook_step, _Nesting()

    def profile_hook_step(original: Any) -> Any:
        @functools.wraps(original)
        def step(*args: Any, **kwargs: Any) -> Any:
            if nesting.inside_step:  # An optimizer that calls another.
                listener.step_delegated(args[0])
                return original(*args, **kwargs)
            if getattr(args[0], "found_inf", None):  # A scaler has a fused optimizer skip it.
                return original(*args, **kwargs)
            nesting.inside_step = True
            try:
                return _watched_step(listener, original, args, kwargs)
            finally:
                nesting.inside_step = False

        hooked = add_hooks(step)
        # A compiled training step must not trace into the probe.
        compiler: Any = sys.modules.get("torch._dynamo")
        return compiler.disable(hooked) if hasattr(compiler, "eval_frame") else hooked

    def announcing(method: Any) -> Any:
        @functools.wraps(method)
        def announced(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            method(optimizer, *args, **kwargs)
            listener.optimizer_made(optimizer)

        return announced

    optimizer_class.profile_hook_step = staticmethod(profile_hook_step)
    # A subclass may replace either method without calling it.
    for name in ("__init__", "add_param_group"):
        setattr(optimizer_class, name, announcing(getattr(optimizer_class, name)))


def _watched_step(listener: StepListener, step: Any, args: Any, kwargs: Any) -> Any:
    optimizer, called = args[0], False
    closure: Any = kwargs.get("closure", args[1] if len(args) > 1 else None)

    def watched_closure() -> Any:
        nonlocal called
        if called:
            listener.closure_called_again(optimizer)
        called = True
        return listener.gradients_ready(optimizer, closure())

    if not callable(closure):
        listener.gradients_ready(optimizer, None)
    elif "closure" in kwargs:
        kwargs = {**kwargs, "closure": watched_closure}
    else:
        args = (optimizer, watched_closure, *args[2:])
    try:
        result = step(*args, **kwargs)
    except Exception:
        listener.step_failed(optimizer)
        raise
    listener.step_done(optimizer)
    return result

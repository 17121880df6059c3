"""Intercept the outermost `step` of every torch optimizer."""

import functools
import threading
from typing import Any


class StepListener:
    """Is told of each optimizer step. A step that raises an exception is never done."""

    def gradients_ready(self, optimizer: Any) -> None:
        """The optimizer is about to use the gradients for the first time in this step."""

    def closure_called_again(self, optimizer: Any) -> None:
        """An optimizer such as L-BFGS has computed further gradients within the step."""

    def step_done(self, optimizer: Any) -> None:
        """The parameters have their new values."""

    def step_failed(self, optimizer: Any) -> None:
        """The step raised an exception, which the trainer may catch."""


class _Nesting(threading.local):
    inside_step = False


def watch_steps(torch: Any, listener: StepListener) -> None:
    """Wrap the steps where torch adds its own hooks, which an exception would leave unpaired."""
    add_hooks, nesting = torch.optim.Optimizer.profile_hook_step, _Nesting()

    def profile_hook_step(original: Any) -> Any:
        hooked = add_hooks(original)

        @functools.wraps(hooked)
        def step(*args: Any, **kwargs: Any) -> Any:
            if nesting.inside_step:  # An optimizer that calls another.
                return hooked(*args, **kwargs)
            nesting.inside_step = True
            try:
                return _watched_step(listener, hooked, args, kwargs)
            finally:
                nesting.inside_step = False

        return step

    torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)


def _watched_step(listener: StepListener, step: Any, args: Any, kwargs: Any) -> Any:
    optimizer, calls = args[0], 0
    closure: Any = kwargs.get("closure", args[1] if len(args) > 1 else None)

    def watched_closure() -> Any:
        nonlocal calls
        loss = closure()
        calls += 1
        (listener.gradients_ready if calls == 1 else listener.closure_called_again)(optimizer)
        return loss

    if not callable(closure):
        listener.gradients_ready(optimizer)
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

"""The probe: code that runs inside the trainer's process and records what training does.

`boot/sitecustomize.py` loads this package under a private name, in any interpreter from 3.10 on,
whether rlharness is installed there or not. So it imports only the standard library and itself,
relatively. It changes no result and draws no random number.
"""

"""What a run's first process does to itself before it becomes the command.

Like the probe, this runs in the trainer's interpreter too. So it needs only the standard library,
and its imports are relative, since it is loaded under a private name there.
"""

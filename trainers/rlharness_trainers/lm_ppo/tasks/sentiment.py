"""Neutral openings of reviews, for a model to continue with a positive sentiment.

The held-out prompts share neither a subject nor a phrasing with the training prompts.
"""

_TRAINING_SUBJECTS = (
    "movie, book, album, restaurant, hotel, game, show, concert, phone, play, documentary, novel, "
    "camera, museum, sequel, soundtrack, laptop, festival, cafe, script"
)
_TRAINING_OPENINGS = (
    "The {} was",
    "This {} is",
    "I thought the {}",
    "My review of the {}:",
    "Overall, the {}",
    "Honestly, this {}",
    "My friend said the {}",
    "As for the {}, it",
    "The new {} has",
    "After the {}, I felt",
    "Critics call the {}",
    "I expected the {} to",
)
_HELD_OUT_SUBJECTS = "film, meal, series, opera, podcast, exhibition, trip, ending"
_HELD_OUT_OPENINGS = (
    "In my opinion, the {}",
    "We found the {}",
    "That {} seemed",
    "To sum up, their {}",
    "Looking back, the {} left me",
    "Most people think the {}",
    "Last week's {} turned out",
    "What I remember of the {} is",
)


def training_prompts() -> list[str]:
    subjects = _TRAINING_SUBJECTS.split(", ")
    return [opening.format(subject) for subject in subjects for opening in _TRAINING_OPENINGS]


def held_out_prompts() -> list[str]:
    """Every subject with every opening. The first eight have one of each."""
    subjects = _HELD_OUT_SUBJECTS.split(", ")
    return [
        opening.format(subjects[(index + shift) % len(subjects)])
        for shift in range(len(subjects))
        for index, opening in enumerate(_HELD_OUT_OPENINGS)
    ]

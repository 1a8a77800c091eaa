"""Names from a file as text that is safe to show."""


def safe(text: object) -> str:
    """Spell out whatever a terminal would act on, so that a name from a file stays one line of text."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)

"""Make text from users' files and libraries' output fit to show."""


def printable(text: object) -> str:
    """Spell out control characters, which would steer a terminal or break an SVG file."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(
        char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1]
        for char in whole
    )


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
